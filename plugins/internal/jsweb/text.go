package jsweb

import (
	"encoding/binary"
	"fmt"
	"unicode/utf16"
	"unicode/utf8"

	"golang.org/x/text/encoding/charmap"

	"github.com/meshlite/meshlite/plugins/internal/quickjs"
)

// DecodeText takes an encoding, bytes, and whether they are the last of their stream. It returns the
// text, the number of bytes that it used, and whether those were valid.
func DecodeText(arguments quickjs.Value) (quickjs.Value, error) {
	encoding, data := arguments.At(0).String(), arguments.At(1).Bytes
	isLast := arguments.At(2).Number != 0
	var text []byte
	used, valid := len(data), true
	switch encoding {
	case "utf-8":
		if !isLast {
			used -= unfinishedUTF8(data)
		}
		text = data[:used]
		valid = utf8.Valid(text)
	case "utf-16le":
		text, used, valid = decodeUTF16(data, binary.LittleEndian, isLast)
	case "utf-16be":
		text, used, valid = decodeUTF16(data, binary.BigEndian, isLast)
	case "windows-1252":
		text = decodeWindows1252(data)
	default:
		return quickjs.Value{}, fmt.Errorf("the host does not know the encoding %.40q", encoding)
	}
	return quickjs.List(quickjs.Text(text), quickjs.Number(float64(used)), quickjs.Bool(valid)), nil
}

// unfinishedUTF8 returns how many bytes at the end are the start of a character.
func unfinishedUTF8(data []byte) int {
	for size := 1; size < utf8.UTFMax && size <= len(data); size++ {
		if !utf8.FullRune(data[len(data)-size:]) {
			return size
		}
	}
	return 0
}

// decodeUTF16 is not that of x/text, which does not say whether its input was valid.
func decodeUTF16(data []byte, order binary.ByteOrder, isLast bool) (text []byte, used int, valid bool) {
	const firstHigh, firstLow = 0xd800, 0xdc00
	valid = true
	for len(data)-used >= 2 {
		character, size := rune(order.Uint16(data[used:])), 2
		if character >= firstHigh && character < firstLow {
			if len(data)-used < 4 {
				break
			}
			if pair := utf16.DecodeRune(character, rune(order.Uint16(data[used+2:]))); pair != utf8.RuneError {
				character, size = pair, 4
			}
		}
		valid = valid && !utf16.IsSurrogate(character)
		text = utf8.AppendRune(text, character)
		used += size
	}
	if isLast && used < len(data) {
		return utf8.AppendRune(text, utf8.RuneError), len(data), false
	}
	return text, used, valid
}

// decodeWindows1252 gives each of the five bytes that the code page leaves out its own number, as the web does.
func decodeWindows1252(data []byte) []byte {
	text := make([]byte, 0, len(data))
	for _, code := range data {
		character := charmap.Windows1252.DecodeByte(code)
		if character == utf8.RuneError {
			character = rune(code)
		}
		text = utf8.AppendRune(text, character)
	}
	return text
}
