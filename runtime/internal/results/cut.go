package results

// This file makes a tool's result smaller.

import (
	"bytes"
	"fmt"
	"math"
	"slices"
	"unicode/utf8"

	"github.com/meshlite/meshlite/internal/rawjson"
	"github.com/meshlite/meshlite/tool"
)

const (
	// MinSize is the least size that leaves room for a link, and for some of the result.
	MinSize tool.Size = 512
	// frontRoom is left free for the members that the front adds to a modern client's result.
	frontRoom = 176
	// anyDepth is for JSON that has been validated.
	anyDepth = math.MaxInt
)

// A Link says where a whole result can be read. The zero value says that it could not be kept.
type Link struct {
	// Base and the number of a part, from 1 to Parts, make that part's URI.
	Base  string
	Parts int
}

// blocks returns the content that tells a model and its client of the cut.
func (l Link) blocks(size int) [][]byte {
	if l.Parts == 0 {
		return [][]byte{textBlock(fmt.Sprintf("[Cut from %d bytes. The rest could not be kept: ask the tool for less.]", size))}
	}
	var link rawjson.Object
	link.AddString("type", "resource_link")
	link.AddString("name", "result")
	link.AddString("uri", l.Base+"1")
	notice := fmt.Sprintf("[Cut from %d bytes. The whole is in the resources %s1 to /%d.]", size, l.Base, l.Parts)
	return [][]byte{textBlock(notice), link.Bytes()}
}

func textBlock(text string) []byte {
	var block rawjson.Object
	block.AddString("type", "text")
	block.AddString("text", text)
	return block.Bytes()
}

// Cut returns a result of at most limit bytes that has the start of a larger one, which must be a
// valid object, and then the link. What is not text is kept whole or not at all.
func Cut(result []byte, limit tool.Size, link Link) []byte {
	ending := link.blocks(len(result))
	room := int(limit) - frontRoom - len(`{"content":[]}`) - len(bytes.Join(ending, []byte(",")))

	var cut rawjson.Object
	var content, structured []byte
	if string(rawjson.Get(result, "isError")) == "true" {
		cut.Add("isError", []byte("true"))
	}
	_ = rawjson.Members(result, anyDepth, func(key string, value []byte) {
		switch {
		case key == "content":
			content = value
		case key == "isError":
			// It is there already, however little room there is.
		case len(cut)+len(rawjson.Quote(key))+len(value)+len(":,") <= room/2:
			cut.Add(key, value)
		case key == "structuredContent":
			structured = value
		}
	})
	room -= len(cut)

	var blocks [][]byte
	hasText := false
	add := func(block []byte) {
		hasText = hasText || rawjson.GetString(block, "type") == "text"
		whole := len(block) < room
		if !whole {
			block = startOfBlock(block, room-len(","))
		}
		if block == nil {
			return
		}
		blocks = append(blocks, block)
		room -= len(block) + len(",")
		if !whole {
			room = 0 // What follows would seem to go on from the text that was cut.
		}
	}
	_ = rawjson.Elements(content, anyDepth, add) // A result may have no content.
	if structured != nil && !hasText {
		add(textBlock(string(structured)))
	}
	cut.Add("content", list(slices.Concat(blocks, ending)))
	return cut.Bytes()
}

// startOfBlock returns a text block of at most size bytes with the start of a block's text, or nil
// if it has none or none fits. A part of an embedded resource would pass for the whole of it.
func startOfBlock(block []byte, size int) []byte {
	size -= len(`{"type":"text","text":}`)
	if size <= len(`""`) {
		return nil
	}
	text := rawjson.GetString(block, "text")
	if rawjson.GetString(block, "type") == "resource" {
		text = rawjson.GetString(rawjson.Get(block, "resource"), "text")
	}
	start := fittingStart(text, size)
	if start == "" {
		return nil
	}
	return textBlock(start)
}

// fittingStart returns the longest start of text, in whole characters, that takes at most size bytes as a JSON string.
func fittingStart(text string, size int) string {
	size -= len(`""`)
	var encoded [16]byte
	for end := 0; end < len(text); {
		r, width := utf8.DecodeRuneInString(text[end:])
		if r >= ' ' && r < 0x7f && r != '"' && r != '\\' {
			size--
		} else {
			size -= len(rawjson.AppendString(encoded[:0], text[end:end+width])) - len(`""`)
		}
		if size < 0 {
			return text[:end]
		}
		end += width
	}
	return text
}

func list(elements [][]byte) []byte {
	return slices.Concat([]byte("["), bytes.Join(elements, []byte(",")), []byte("]"))
}

// WithoutLink returns a cut result without its resource_link, for a client of a version of MCP that
// has none. Its text still has the URI. Any other result comes back as it is.
func WithoutLink(result []byte) []byte {
	if !bytes.Contains(result, []byte(URIPrefix)) {
		return result
	}
	var blocks [][]byte
	err := rawjson.Elements(rawjson.Get(result, "content"), anyDepth, func(block []byte) {
		if rawjson.GetString(block, "type") != "resource_link" || !IsURI(rawjson.GetString(block, "uri")) {
			blocks = append(blocks, block)
		}
	})
	if err != nil {
		return result
	}
	return rawjson.Set(result, "content", list(blocks))
}

// wholeText returns what is kept of a result, and its media type. If the result is one text and
// no more, that is the text, which a model reads more easily. Otherwise it is the result's JSON.
func wholeText(result []byte) (text, mediaType string) {
	var first []byte
	count := 0
	_ = rawjson.Elements(rawjson.Get(result, "content"), anyDepth, func(block []byte) { // A result may have no content.
		first = block
		count++
	})
	text = rawjson.GetString(first, "text")
	// A result that is large for another reason, such as its _meta, would lose that.
	rest := rawjson.Delete(result, "content", "isError", "resultType")
	isAllText := len(rest) < frontRoom && rawjson.Get(rest, "structuredContent") == nil
	if count == 1 && rawjson.GetString(first, "type") == "text" && text != "" && isAllText {
		return text, "text/plain"
	}
	return string(result), "application/json"
}
