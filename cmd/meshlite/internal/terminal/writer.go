// Package terminal is the command line's input and output. A [Writer] shows text that others
// wrote, such as a tool's reply, so that it cannot steer the terminal. An [Input] reads stdin
// under a context, and [Interrupts] turns signals into contexts.
package terminal

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"time"
	"unicode"
	"unicode/utf8"

	"golang.org/x/term"

	"github.com/meshlite/meshlite/internal/rawjson"
)

// A Writer escapes the control characters in all that it writes, other than tabs and
// line breaks. It is safe for concurrent use.
type Writer struct {
	raw    io.Writer
	width  int // 0 unless raw is a terminal
	colour bool

	transient atomic.Bool // the last line is one that Transient wrote; set under mu

	mu  sync.Mutex
	err error // the first from raw
}

// NewWriter returns a writer that uses colour only if raw is a terminal, and NO_COLOR is not set.
func NewWriter(raw io.Writer) *Writer {
	w := &Writer{raw: raw}
	file, isFile := raw.(*os.File)
	if !isFile || !term.IsTerminal(int(file.Fd())) || os.Getenv("TERM") == "dumb" {
		return w
	}
	if enabled := enableEscapes(file); !enabled {
		return w
	}
	w.width, _, _ = term.GetSize(int(file.Fd()))
	if w.width <= 0 {
		w.width = 80
	}
	w.colour = os.Getenv("NO_COLOR") == ""
	return w
}

// IsTerminal reports whether a person is likely to be watching.
func (w *Writer) IsTerminal() bool { return w.width > 0 }

// Raw returns the writer beneath, for bytes that must not be changed.
func (w *Writer) Raw() io.Writer { return w.raw }

// Err returns the first error in writing, so that a full disk is not taken for success.
func (w *Writer) Err() error {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.err
}

// Write implements [io.Writer]. A character must not be split between two calls.
func (w *Writer) Write(p []byte) (int, error) {
	w.emit(Escape(string(p)))
	return len(p), w.Err()
}

// Printf writes formatted text.
func (w *Writer) Printf(format string, args ...any) {
	w.emit(Escape(fmt.Sprintf(format, args...)))
}

// Line writes text, and a line break unless it ends with one.
func (w *Writer) Line(text string) {
	w.emit(strings.TrimSuffix(Escape(text), "\n") + "\n")
}

// Labelled writes a line that starts with a coloured label, such as "warning:".
func (w *Writer) Labelled(style Style, label, text string) {
	w.emit(w.paint(style, Escape(label)) + " " + Escape(text) + "\n")
}

// Warnf writes a line that starts with "warning:".
func (w *Writer) Warnf(format string, args ...any) {
	w.Labelled(Yellow, "warning:", fmt.Sprintf(format, args...))
}

// Warn writes each warning as [Writer.Warnf] does.
func (w *Writer) Warn(warnings ...string) {
	for _, warning := range warnings {
		w.Warnf("%s", warning)
	}
}

// Transient shows a line that the next output replaces. Off a terminal it is an ordinary line.
func (w *Writer) Transient(text string) {
	if !w.IsTerminal() {
		w.Line(OneLine(text))
		return
	}
	w.emitAs(transientText, Shorten(OneLine(text), w.width-1))
}

// Clear removes the transient line, if there is one. If not, it does not wait for a blocked write.
func (w *Writer) Clear() {
	if w.transient.Load() {
		w.emit("")
	}
}

// Busy tells a person at the terminal why a wait is long, until done is called.
func (w *Writer) Busy(reason string) (done func()) {
	if !w.IsTerminal() {
		return func() {}
	}
	shown := make(chan struct{})
	timer := time.AfterFunc(500*time.Millisecond, func() {
		w.Transient(reason)
		close(shown)
	})
	return func() {
		if stopped := timer.Stop(); !stopped {
			<-shown
			w.Clear()
		}
	}
}

// JSON writes a value as indented JSON. Raw JSON in it keeps its numbers and its order.
func (w *Writer) JSON(value any) error {
	data, err := rawjson.Marshal(value)
	if err != nil {
		return err
	}
	var indented bytes.Buffer
	if err := json.Indent(&indented, data, "", "  "); err != nil {
		return err
	}
	return w.emitJSON(indented.Bytes())
}

// JSONLine writes a value as one line of JSON.
func (w *Writer) JSONLine(value any) error {
	data, err := rawjson.Marshal(value)
	if err != nil {
		return err
	}
	return w.emitJSON(data)
}

func (w *Writer) emitJSON(data []byte) error {
	// What Escape writes for a control character means the same in a JSON string.
	w.emit(Escape(string(data)) + "\n")
	return w.Err()
}

// A textKind says whether the next output replaces some text.
type textKind uint8

const (
	lastingText textKind = iota
	transientText
)

// emit writes text that is already escaped.
func (w *Writer) emit(text string) { w.emitAs(lastingText, text) }

func (w *Writer) emitAs(kind textKind, text string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.transient.Load() {
		text = "\r\x1b[K" + text
	}
	w.transient.Store(kind == transientText)
	_, err := io.WriteString(w.raw, text)
	if w.err == nil && text != "" {
		w.err = err
	}
}

// Escape replaces each control character with its JSON escape, and bytes that are not
// UTF-8 with U+FFFD. Tabs and line breaks stay.
func Escape(text string) string {
	var out strings.Builder
	out.Grow(len(text))
	for i, r := range text {
		isLayout := r == '\n' || r == '\t' || strings.HasPrefix(text[i:], "\r\n")
		if unicode.IsControl(r) && !isLayout {
			fmt.Fprintf(&out, `\u%04x`, r)
		} else {
			out.WriteRune(r)
		}
	}
	return out.String()
}

// Visible is for text that a person must vet. It escapes each character that would not show, or would
// reorder others, since a model reads those all the same. That includes tabs and line breaks.
func Visible(text string) string {
	var out strings.Builder
	for _, r := range text {
		isHidden := unicode.In(r, unicode.Variation_Selector, unicode.Other_Default_Ignorable_Code_Point)
		switch {
		case unicode.IsPrint(r) && !isHidden:
			out.WriteRune(r)
		case r > 0xffff:
			fmt.Fprintf(&out, `\U%08x`, r)
		default:
			fmt.Fprintf(&out, `\u%04x`, r)
		}
	}
	return out.String()
}

// OneLine escapes text, and turns each run of white space into one space.
func OneLine(text string) string { return Escape(strings.Join(strings.Fields(text), " ")) }

// Shorten cuts text to a number of columns, ending it with "…" if anything is lost.
func Shorten(text string, limit int) string {
	if columns(text) <= limit {
		return text
	}
	end := 0
	used := 1 // by the "…"
	for end < len(text) {
		r, size := utf8.DecodeRuneInString(text[end:])
		used += runeColumns(r)
		if used > limit {
			break
		}
		end += size
	}
	return text[:end] + "…"
}
