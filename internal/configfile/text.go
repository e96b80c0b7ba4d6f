package configfile

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/charmap"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/encoding/unicode/utf32"

	"github.com/meshlite/meshlite/tool"
)

// maxFile bounds a configuration file, and each file that it refers to.
const maxFile = 16 * tool.MiB

// readText returns a file's text, with "\n" for each line break. guessed says that
// it is not in a Unicode encoding, so that its letters beyond ASCII are a guess.
func readText(path string) (text string, guessed bool, err error) {
	data, err := ReadBytes(path)
	if err != nil {
		return "", false, err
	}
	return decodeText(path, data)
}

// ReadBytes reads a file, or as much of it as shows [Parse] that it is too large.
func ReadBytes(path string) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return io.ReadAll(io.LimitReader(file, int64(maxFile)+1))
}

// decodeText is readText for a file's bytes.
func decodeText(path string, data []byte) (text string, guessed bool, err error) {
	if len(data) > int(maxFile) {
		return "", false, fmt.Errorf("%s is larger than %v", path, maxFile)
	}
	data, guessed = ToUTF8(data)
	return strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(string(data)), guessed, nil
}

// ToUTF8 converts text from however an editor or a shell saved it, and drops a byte
// order mark. What is in no Unicode encoding is taken for Windows-1252, which guessed reports.
func ToUTF8(data []byte) (text []byte, guessed bool) {
	from := wideEncoding(data)
	if from == nil && !utf8.Valid(data) {
		from = charmap.Windows1252
		guessed = true
		data = bytes.TrimPrefix(data, []byte("\ufeff"))
	}
	if from != nil {
		data, _ = from.NewDecoder().Bytes(data) // these decoders replace what they cannot read
	}
	return bytes.TrimLeft(data, "\ufeff"), guessed
}

// wideEncoding recognises UTF-16 and UTF-32 by their mark, or by the zero bytes of a
// first character that is ASCII.
func wideEncoding(data []byte) encoding.Encoding {
	text := string(data[:min(len(data), 4)])
	switch {
	case len(text) < 2:
		return nil
	case text == "\xff\xfe\x00\x00" || text[1:] == "\x00\x00\x00":
		return utf32.UTF32(utf32.LittleEndian, utf32.IgnoreBOM)
	case strings.HasPrefix(text, "\x00\x00"):
		return utf32.UTF32(utf32.BigEndian, utf32.IgnoreBOM)
	case strings.HasPrefix(text, "\xff\xfe") || text[1] == 0:
		return unicode.UTF16(unicode.LittleEndian, unicode.IgnoreBOM)
	case strings.HasPrefix(text, "\xfe\xff") || text[0] == 0:
		return unicode.UTF16(unicode.BigEndian, unicode.IgnoreBOM)
	default:
		return nil
	}
}
