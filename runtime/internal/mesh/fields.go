package mesh

import (
	"encoding/binary"
	"errors"
	"math"

	"github.com/meshlite/meshlite/tool"
)

// A writer builds a message out of the fields that docs/mesh-protocol.md defines.
type writer []byte

func (w *writer) number(n int)   { *w = binary.AppendUvarint(*w, uint64(n)) }
func (w *writer) fixed(b []byte) { *w = append(*w, b...) }
func (w *writer) bytes(b []byte) { w.number(len(b)); w.fixed(b) }
func (w *writer) text(s string)  { w.number(len(s)); *w = append(*w, s...) }

func (w *writer) flag(on bool) {
	if on {
		w.number(1)
	} else {
		w.number(0)
	}
}

var errMalformed = errors.New("a field is cut short or out of range")

// A reader takes fields off a message. After the first fault it gives zero values,
// so a caller may read several fields and then check err once.
type reader struct {
	rest []byte
	err  error
}

func (r *reader) more() bool { return r.err == nil && len(r.rest) > 0 }

func (r *reader) fail(err error) {
	if r.err == nil {
		r.err, r.rest = err, nil
	}
}

func (r *reader) number() int {
	n, size := binary.Uvarint(r.rest)
	if size <= 0 || n > math.MaxInt32 {
		r.fail(errMalformed)
		return 0
	}
	r.rest = r.rest[size:]
	return int(n)
}

// take returns the next n bytes, which still belong to the message.
func (r *reader) take(n int) []byte {
	if n > len(r.rest) {
		r.fail(errMalformed)
		return nil
	}
	field := r.rest[:n:n]
	r.rest = r.rest[n:]
	return field
}

func (r *reader) fixed(into []byte) { copy(into, r.take(len(into))) }
func (r *reader) bytes() []byte     { return r.take(r.number()) }
func (r *reader) text() string      { return string(r.bytes()) }
func (r *reader) flag() bool        { return r.number() != 0 }

// name reads the name of a node or a source.
func (r *reader) name() string {
	name := r.text()
	if err := tool.CheckName(name); err != nil {
		r.fail(err)
	}
	return name
}
