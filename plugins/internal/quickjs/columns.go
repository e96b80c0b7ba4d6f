package quickjs

import (
	"strings"
	"unicode/utf16"
	"unicode/utf8"
)

// These bound the memory of a [Columns], and the time of a look-up. Other lines are taken for ASCII.
const (
	maxWideLines    = 1 << 14
	maxOpenLines    = 1 << 14
	maxWideLineSize = 16 << 10
)

// Columns converts the places in some code. The engine counts columns in bytes, and a source map in
// units of UTF-16. The bundler escapes most letters beyond ASCII, but not those of a regular
// expression or a tagged template.
type Columns struct {
	// wideLines has the lines that are not ASCII, by their numbers.
	wideLines map[int]string
	// openLines has the sizes of the lines that seem to end within a string or a template.
	openLines map[int]int
}

// NewColumns reads the code once, and keeps parts of it.
func NewColumns(code string) Columns {
	wideLines := map[int]string{}
	openLines := map[int]int{}
	number := 0
	for line := range strings.Lines(code) {
		number++
		if len(wideLines) < maxWideLines && len(line) <= maxWideLineSize && utf8.RuneCountInString(line) < len(line) {
			wideLines[number] = line
		}
		if len(openLines) < maxOpenLines && (strings.HasSuffix(line, "\\\n") || strings.Count(line, "`")%2 == 1) {
			openLines[number] = len(line)
		}
	}
	return Columns{wideLines: wideLines, openLines: openLines}
}

// InSourceMap returns the column of a stack trace, which counts from 1, as a source map has it.
func (c Columns) InSourceMap(line, column int) int {
	// The engine places a call at its first argument, but at column 1 if that goes on in the next line.
	if size, isOpen := c.openLines[line]; isOpen && column == 1 {
		return size
	}
	offset := column - 1
	if line == 1 {
		offset = column // On this line alone, the engine counts from 0.
	}
	text := c.wideLines[line]
	if offset < 0 || offset > len(text) {
		return offset
	}
	units := 0
	for _, letter := range text[:offset] {
		units += utf16.RuneLen(letter)
	}
	return units
}
