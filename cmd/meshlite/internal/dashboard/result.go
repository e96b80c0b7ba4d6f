package dashboard

import (
	"bytes"
	"cmp"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"mime"
	"strings"
	"unicode/utf8"

	"github.com/meshlite/meshlite/internal/rawjson"
	"github.com/meshlite/meshlite/tool"
)

// These bound what the page is sent of one result. It is told of whatever they leave out.
const (
	maxTextBytes    = 200_000
	maxBlocks       = 500
	maxContentBytes = 24 << 20
)

// codeVisitRequired is MCP's error for a call that fails until its user has visited some URLs.
const codeVisitRequired = -32042

// A resultView is a call's result or error, for page/result.js. JSON goes as text, since the
// page would round large numbers.
type resultView struct {
	Failed bool `json:"failed"`
	// Text is the error, or all the text in Content.
	Text    string      `json:"text"`
	Content []blockView `json:"content,omitempty"`
	// Omitted counts the blocks that follow those in Content.
	Omitted int `json:"omitted,omitempty"`
	// Structured is the structured content, unless Text repeats it.
	Structured string `json:"structured,omitempty"`
	JSON       string `json:"json"`
}

// A blockView is one block of a result's content.
type blockView struct {
	// Kind is "text", "image", "audio", "video", "file", "link", "visit" or "unknown".
	Kind        string `json:"kind"`
	URI         string `json:"uri,omitempty"`
	Name        string `json:"name,omitempty"`
	Description string `json:"description,omitempty"`
	// MIMEType is well formed and has no parameters, so it can be a part of a data URL.
	MIMEType string `json:"mimeType,omitempty"`
	Text     string `json:"text,omitempty"`
	Data     []byte `json:"data,omitempty"`
	Size     int    `json:"size,omitempty"`
	// Problem says why the block's data is not shown.
	Problem string `json:"problem,omitempty"`
}

// newResultView takes the result of a tool, or of reading a resource.
func newResultView(result tool.Result, err error) resultView {
	if err != nil {
		return newErrorView(err)
	}
	text := result.Text()
	view := resultView{Failed: result.IsError, Text: forDisplay([]byte(text)), JSON: forDisplay(result.JSON)}
	for _, block := range elements(rawjson.Get(result.JSON, "content")) {
		view.Content = append(view.Content, newBlockView(block))
	}
	for _, resource := range elements(rawjson.Get(result.JSON, "contents")) {
		view.Content = append(view.Content, newResourceView(resource))
	}
	view.boundContent(countElements(rawjson.Get(result.JSON, "content")) + countElements(rawjson.Get(result.JSON, "contents")))
	structured := forDisplay(rawjson.Get(result.JSON, "structuredContent"))
	if structured != view.Text {
		view.Structured = structured
	}
	return view
}

func newErrorView(err error) resultView {
	view := resultView{Failed: true, Text: forDisplay([]byte(err.Error()))}
	rpcErr, ok := errors.AsType[*tool.RPCError](err)
	if !ok {
		return view
	}
	whole, _ := rpcErr.MarshalJSON() // Without it the page still has the message.
	view.JSON = forDisplay(whole)
	if rpcErr.Code == codeVisitRequired {
		for _, visit := range elements(rawjson.Get(rpcErr.Data, "elicitations")) {
			view.Content = append(view.Content, blockView{Kind: "visit", URI: rawjson.GetString(visit, "url"), Description: rawjson.GetString(visit, "message")})
		}
	}
	return view
}

// boundContent drops what a page could not hold, of a result that has this many blocks in all.
func (v *resultView) boundContent(blocks int) {
	room := maxContentBytes
	for i := range v.Content {
		block := &v.Content[i]
		if len(block.Data) > 0 && len(block.Data)+len(block.Text) > room {
			block.Data = nil
			block.Problem = "It is too large to show here."
		}
		room -= len(block.Data) + len(block.Text)
		if room < 0 {
			v.Content = v.Content[:i]
			break
		}
	}
	v.Omitted = blocks - len(v.Content)
}

func newBlockView(block []byte) blockView {
	switch kind := rawjson.GetString(block, "type"); kind {
	case "text":
		text := []byte(rawjson.GetString(block, "text"))
		if len(text) > maxTextBytes { // It is cut, so the page offers to save the whole.
			return blockView{Kind: "text", Text: forDisplay(text), Data: text, Size: len(text)}
		}
		return blockView{Kind: "text", Text: forDisplay(text)}
	case "image", "audio":
		view := blockView{Kind: kind, MIMEType: mediaType(block)}
		view.decode(rawjson.GetString(block, "data"))
		return view
	case "resource":
		return newResourceView(rawjson.Get(block, "resource"))
	case "resource_link":
		return blockView{
			Kind:        "link",
			URI:         rawjson.GetString(block, "uri"),
			Name:        cmp.Or(rawjson.GetString(block, "title"), rawjson.GetString(block, "name")),
			Description: rawjson.GetString(block, "description"),
			MIMEType:    mediaType(block),
		}
	default:
		return blockView{Kind: "unknown", Name: kind, Text: forDisplay(block)}
	}
}

// newResourceView shows a resource as what its type says it is. HTML is text like any other.
func newResourceView(resource []byte) blockView {
	view := blockView{Kind: "file", URI: rawjson.GetString(resource, "uri"), MIMEType: mediaType(resource)}
	text, isText := rawjson.String(rawjson.Get(resource, "text"))
	if isText {
		view.Data = []byte(text)
		view.Size = len(text)
	} else {
		view.decode(rawjson.GetString(resource, "blob"))
	}
	switch family, _, _ := strings.Cut(view.MIMEType, "/"); {
	case isText && view.MIMEType != "image/svg+xml":
		// Servers guess types from names, and so call TypeScript a video.
		view.Text = forDisplay(view.Data)
	case family == "image" || family == "audio" || family == "video":
		view.Kind = family
	case utf8.Valid(view.Data) && !bytes.ContainsRune(view.Data, 0):
		view.Text = forDisplay(view.Data)
	}
	return view
}

func (b *blockView) decode(encoded string) {
	data, err := base64.RawStdEncoding.DecodeString(strings.TrimRight(encoded, "=\r\n"))
	if err != nil {
		b.Problem = "Its data is not base64."
		return
	}
	b.Data = data
	b.Size = len(data)
}

// mediaType returns an object's mimeType without parameters, or "" if it is malformed.
func mediaType(object []byte) string {
	name, _, _ := mime.ParseMediaType(rawjson.GetString(object, "mimeType"))
	return name
}

// maxNesting is only a backstop, since the node has applied its own limit.
const maxNesting = 10_000

// elements returns the first maxBlocks elements of a JSON array, and none for any other value.
func elements(array []byte) (values [][]byte) {
	_ = rawjson.Elements(array, maxNesting, func(value []byte) {
		if len(values) < maxBlocks {
			values = append(values, value)
		}
	})
	return values
}

func countElements(array []byte) (count int) {
	_ = rawjson.Elements(array, maxNesting, func([]byte) { count++ })
	return count
}

// forDisplay indents text if it is JSON, and cuts it to a length that a page can hold.
func forDisplay(text []byte) string {
	if len(text) > maxTextBytes {
		return fmt.Sprintf("%s… (%d bytes in all)", text[:maxTextBytes], len(text))
	}
	var indented bytes.Buffer
	err := json.Indent(&indented, text, "", "  ")
	if err != nil || indented.Len() > 10*maxTextBytes {
		return string(text)
	}
	return indented.String()
}
