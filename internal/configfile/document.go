package configfile

// This file edits a JSON file in place. It only inserts and deletes text, so every other comment,
// key and line ending stays as it was, and so does the encoding.

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"unicode"
	"unicode/utf16"
	"unicode/utf8"

	"github.com/tailscale/hujson"
	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/charmap"
)

// A Document is the text of a JSON file that is being edited.
type Document struct {
	// KeepOneLine has [Document.Add] add no line breaks to a file whose members are all on one line.
	KeepOneLine bool

	encoding encoding.Encoding
	mark     []byte // a mark of UTF-8 in front of text that is in another encoding
	text     string // in UTF-8
	newline  string

	// plain is text with spaces for all that [Parse] passes over, and root is parsed from it.
	plain string
	root  hujson.Value
}

// NewDocument takes the bytes of a JSON file that [Parse] accepts.
func NewDocument(data []byte) (*Document, error) {
	d := &Document{encoding: wideEncoding(data)}
	switch {
	case d.encoding != nil:
	case utf8.Valid(data):
		d.encoding = encoding.Nop
	default:
		d.encoding = charmap.Windows1252
		d.mark = data[:len(data)-len(bytes.TrimPrefix(data, []byte("\ufeff")))]
	}
	text, _ := d.encoding.NewDecoder().Bytes(data[len(d.mark):]) // These decoders replace what they cannot read.
	d.text = string(text)
	if again, err := d.Bytes(); err != nil || !bytes.Equal(again, data) {
		return nil, errors.New("some of its bytes are not text, and would be lost; save it as UTF-8")
	}
	d.newline = "\n"
	if first := strings.IndexAny(d.text, "\r\n"); first >= 0 {
		d.newline = lineBreakAt(d.text[first:])
	}

	if _, isEmpty := blankOut(d.text); isEmpty {
		if strings.Trim(d.text, "\ufeff") != "" && !strings.HasSuffix(d.text, d.newline) {
			d.text += d.newline
		}
		d.text += "{}" + d.newline
	}
	return d, d.parse()
}

// Bytes returns the file as it now is.
func (d *Document) Bytes() ([]byte, error) {
	encoded, err := d.encoding.NewEncoder().Bytes([]byte(d.text))
	return append(bytes.Clone(d.mark), encoded...), err
}

func (d *Document) parse() (err error) {
	d.plain, _ = blankOut(d.text)
	d.root, err = hujson.Parse([]byte(d.plain + "\n")) // The line break ends a comment on the last line.
	if err != nil || d.root.Value.Kind() != '{' {
		return errors.New("it is not one JSON object")
	}
	return nil
}

// blankOut does what [File.preprocess] does, and keeps the length, so that offsets in the result hold
// for text. It also reports whether the text has nothing but comments and white space.
func blankOut(text string) (plain string, isEmpty bool) {
	// Each line break becomes "\n", which for "\r\n" has a space in front.
	out := []byte(strings.NewReplacer("\r\n", " \n", "\r", "\n", "\u2028", "   ", "\u2029", "   ").Replace(text))
	lines := string(out)
	isEmpty = true
	for at := 0; at < len(lines); {
		rest := lines[at:]
		r, size := utf8.DecodeRuneInString(rest)
		switch {
		case commentLength(rest) > 0:
			size = commentLength(rest)
		case r == '"':
			size = quotedLength(rest)
			copy(out[at:], text[at:at+size])
			isEmpty = false
		case strings.HasPrefix(rest, "```"):
			fence, _, _ := strings.Cut(rest, "\n")
			size = copy(out[at:], strings.Repeat(" ", len(fence)))
		case r == '\n' || r == '\t':
		case unicode.IsSpace(r) || unicode.Is(unicode.Cf, r):
			copy(out[at:], "    "[:size])
		default:
			isEmpty = false
		}
		at += size
	}
	return string(out), isEmpty
}

// quotedLength returns the length of the string that text starts with.
func quotedLength(text string) int {
	for i := 1; i < len(text); i++ {
		switch text[i] {
		case '\\':
			i++
		case '"':
			return i + 1
		}
	}
	return len(text)
}

// Get returns the value that keys lead to as standard JSON, or nil if there is none.
func (d *Document) Get(keys ...string) (json.RawMessage, error) {
	parent, index, depth, err := d.find(keys)
	if err != nil || depth < len(keys) {
		return nil, err
	}
	value := members(parent)[index].Value.Clone()
	value.Minimize()
	return value.Pack(), nil
}

// find follows keys as far as they go, and returns how many that is. If it is all of them, the last
// is that of parent's member at index. Otherwise parent lacks the next key, and may be null.
func (d *Document) find(keys []string) (parent hujson.Value, index, depth int, err error) {
	value := d.root
	for depth, key := range keys {
		parent = value
		if parent.Value.Kind() != '{' && !isNull(parent) {
			return parent, 0, depth, fmt.Errorf("%s: it is not an object", keys[depth-1])
		}
		index = -1
		for i, member := range members(parent) {
			if Key(member) == key && index >= 0 {
				return parent, 0, depth, fmt.Errorf("it has the key %q twice", key)
			}
			if Key(member) == key {
				index = i
			}
		}
		if index < 0 {
			return parent, 0, depth, nil
		}
		value = members(parent)[index].Value
	}
	return parent, index, len(keys), nil
}

// Add adds a member at the end of its object, and makes the objects on the way that are missing.
// The value is valid JSON.
func (d *Document) Add(value json.RawMessage, keys ...string) error {
	parent, _, depth, err := d.find(keys)
	if err != nil {
		return err
	}
	if depth == len(keys) {
		return fmt.Errorf("it has %s already", strings.Join(keys, "."))
	}
	if isNull(parent) {
		if err := d.splice(span{parent.StartOffset, parent.EndOffset, "{}"}); err != nil {
			return err
		}
		return d.Add(value, keys...)
	}
	for i := len(keys) - 1; i > depth; i-- {
		value = fmt.Appendf(nil, "{%s:%s}", quoteKey(keys[i]), value)
	}

	if d.KeepOneLine && len(members(d.root)) > 0 && !strings.Contains(d.plain[d.root.StartOffset:d.root.EndOffset], "\n") {
		return d.addInline(parent, keys[depth], value)
	}

	step := cmp.Or(d.indentOfFirst(d.root), "  ")
	margin := strings.Repeat(step, depth)
	indent := cmp.Or(d.indentOfFirst(parent), margin+step)
	var laidOut bytes.Buffer
	if err := json.Indent(&laidOut, bytes.TrimSpace(value), indent, step); err != nil {
		return err
	}
	entry := "\n" + indent + quoteKey(keys[depth]) + ": " + laidOut.String()

	// The member goes after any comment on the last one, and ends in a comma if that did.
	closing := parent.EndOffset - len("}")
	end := len(strings.TrimRight(d.plain[:closing], " \t\n"))
	var comma span
	if siblings := members(parent); len(siblings) > 0 {
		last := siblings[len(siblings)-1].Value
		if d.commaAfter(last) < 0 {
			comma = span{last.EndOffset, last.EndOffset, ","}
		} else {
			entry += ","
		}
	}
	if lineBreak := strings.IndexAny(d.text[end:closing], "\r\n"); lineBreak >= 0 {
		end += lineBreak
		d.newline = lineBreakAt(d.text[end:]) // A file may have more than one kind.
	} else {
		entry += "\n" + margin
	}
	return d.splice(comma, span{end, end, d.spell(entry)})
}

// addInline adds a member right after an object's last.
func (d *Document) addInline(object hujson.Value, key string, value json.RawMessage) error {
	var entry bytes.Buffer
	at := object.StartOffset + len("{")
	if siblings := members(object); len(siblings) > 0 {
		at = siblings[len(siblings)-1].Value.EndOffset
		entry.WriteString(",")
	}
	entry.WriteString(quoteKey(key) + ":")
	if err := json.Compact(&entry, value); err != nil {
		return err
	}
	return d.splice(span{at, at, d.spell(entry.String())})
}

// lineBreakAt returns the line break that text starts with.
func lineBreakAt(text string) string {
	if strings.HasPrefix(text, "\r\n") {
		return "\r\n"
	}
	return text[:1]
}

func quoteKey(key string) string {
	var quoted strings.Builder
	encoder := json.NewEncoder(&quoted)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(key) // A string always encodes.
	return strings.TrimSpace(quoted.String())
}

// spell returns new JSON with the file's line breaks. In a file whose encoding is a guess, it escapes
// all that is not ASCII.
func (d *Document) spell(text string) string {
	var out strings.Builder
	for _, r := range text {
		switch {
		case r == '\n':
			out.WriteString(d.newline)
		case r < utf8.RuneSelf || d.encoding != charmap.Windows1252:
			out.WriteRune(r)
		default:
			for _, unit := range utf16.AppendRune(nil, r) {
				fmt.Fprintf(&out, `\u%04x`, unit)
			}
		}
	}
	return out.String()
}

// Remove deletes a member, and reports whether it was there. The comments around it stay.
func (d *Document) Remove(keys ...string) (removed bool, err error) {
	parent, index, depth, err := d.find(keys)
	if err != nil || depth < len(keys) {
		return false, err
	}
	siblings := members(parent)
	member := span{start: siblings[index].Name.StartOffset, end: siblings[index].Value.EndOffset}

	// Its comma goes with it. If it has none, it is the last, and the one before it loses its own.
	var before, after span
	switch comma := d.commaAfter(siblings[index].Value); {
	case comma >= 0 && strings.Trim(d.plain[member.end:comma], " \t") == "":
		member.end = comma + 1
	case comma >= 0:
		after = span{start: comma, end: comma + 1}
	case index > 0:
		comma = d.commaAfter(siblings[index-1].Value)
		before = span{start: comma, end: comma + 1}
	}

	// So do the blanks after it, and its lines if nothing else is on them.
	lineStart := strings.LastIndexByte(d.plain[:member.start], '\n') + 1
	member.end = len(d.plain) - len(strings.TrimLeft(d.plain[member.end:], " \t"))
	switch endsLine := d.plain[member.end] == '\n'; {
	case endsLine && strings.Trim(d.plain[lineStart:member.start], " \t") == "":
		member = span{start: lineStart, end: member.end + 1}
	case endsLine || d.plain[member.end] == '}':
		member.start = max(lineStart, len(strings.TrimRight(d.plain[:member.start], " \t")))
		member.end = len(strings.TrimSuffix(d.text[:member.end], "\r"))
	}
	return true, d.splice(before, member, after)
}

// commaAfter returns the offset of the comma that follows a member's value, or -1.
func (d *Document) commaAfter(value hujson.Value) int {
	if at := value.EndOffset + len(value.AfterExtra); d.plain[at] == ',' {
		return at
	}
	return -1
}

// indentOfFirst returns the blanks in front of an object's first member, if that starts a line.
func (d *Document) indentOfFirst(object hujson.Value) string {
	if len(members(object)) == 0 {
		return ""
	}
	start := members(object)[0].Name.StartOffset
	lineStart := strings.LastIndexByte(d.plain[:start], '\n') + 1
	if strings.Trim(d.plain[lineStart:start], " \t") != "" {
		return ""
	}
	return d.text[lineStart:start]
}

// A span is a range of the text, and what is to take its place. The zero value changes nothing.
type span struct {
	start, end int
	text       string
}

// splice makes replacements, which are in the order of their offsets.
func (d *Document) splice(spans ...span) error {
	for i := len(spans) - 1; i >= 0; i-- {
		d.text = d.text[:spans[i].start] + spans[i].text + d.text[spans[i].end:]
	}
	return d.parse()
}
