package journal

import (
	"bytes"
	"encoding/binary"
	"math/bits"
	"slices"
	"time"

	"github.com/meshlite/meshlite/tool"
)

// An Entry is one call that has ended. runtime.CallRecord documents the fields.
type Entry struct {
	Sequence     uint64
	Time         time.Time
	Duration     time.Duration
	Caller       tool.Identity
	OnBehalfOf   tool.Identity
	Tenant       string
	Method       tool.Method
	Address      string
	Node         string
	Source       string
	RequestBytes int
	ResultBytes  int
	Attempts     int
	InputTokens  int
	OutputTokens int
	Status       string
	Outcome      tool.Outcome
	Error        string
	RPCCode      int64
	TraceID      string
	Arguments    string
	Result       string
}

const (
	textFields = 11
	// Two counts of tokens fill the rest of a positive int64.
	tokenBits = 26
	maxTokens = 1<<tokenBits - 1
)

// texts returns the text fields, in the order in which a chunk stores them.
func (e *Entry) texts() [textFields]*string {
	return [...]*string{
		(*string)(&e.Caller), (*string)(&e.Method), &e.Address, &e.Node, &e.Source,
		&e.Status, (*string)(&e.Outcome), &e.Error, &e.TraceID, &e.Arguments, &e.Result,
	}
}

// A chunk is a sequence of encoded entries, and is one value in the store. An entry is:
//
//  1. varints for the microseconds since the entry before (or since 1970), the duration in
//     nanoseconds, the request's and the result's bytes, and the attempts;
//  2. a varint with a bit for each text that differs from that of the entry before. Above
//     those 11 bits are 26 for the input tokens and 26 for the output tokens, where they cost other
//     entries nothing, and a release that knows no tokens does not look;
//  3. each of those texts, after a varint for its length.
//
// The entries may be followed by an appendix: see appendix.go.
type chunk struct {
	first uint64 // the sequence number of the first entry
	count int
	data  []byte
	// appendix is apart from data only until the chunk is stored.
	appendix []byte

	// These are those of the last entry, against which the next is encoded.
	lastTime  int64
	lastTexts [textFields]string
	lastNote  note
}

func (c *chunk) info() chunkInfo {
	return chunkInfo{first: c.first, count: c.count, bytes: c.size()}
}

// size returns the length of the chunk's value.
func (c *chunk) size() int {
	if len(c.appendix) == 0 {
		return len(c.data)
	}
	return len(c.data) + len(appendixMark) + len(c.appendix)
}

// value returns the chunk as it is stored.
func (c *chunk) value() []byte {
	if len(c.appendix) == 0 {
		return c.data
	}
	return slices.Concat(c.data, []byte(appendixMark), c.appendix)
}

// add appends an entry, and returns the bytes that it took.
func (c *chunk) add(e *Entry) int {
	sizeBefore := c.size()
	data := c.data
	micros := e.Time.UnixMicro()
	texts := e.texts()
	var changed int64
	for i, text := range texts {
		if *text != c.lastTexts[i] {
			changed |= 1 << i
		}
	}
	tokens := int64(min(e.InputTokens, maxTokens)) | int64(min(e.OutputTokens, maxTokens))<<tokenBits
	numbers := [...]int64{
		micros - c.lastTime,
		int64(e.Duration),
		int64(e.RequestBytes),
		int64(e.ResultBytes),
		int64(e.Attempts),
		changed | tokens<<textFields,
	}
	for _, number := range numbers {
		data = binary.AppendVarint(data, number)
	}
	for i := range bits.Len64(uint64(changed)) { // up to the last text that changed
		if changed&(1<<i) != 0 {
			text := *texts[i]
			data = binary.AppendVarint(data, int64(len(text)))
			data = append(data, text...)
			c.lastTexts[i] = text
		}
	}
	if note := e.note(); note != c.lastNote {
		c.appendix = note.appendTo(c.appendix, c.count)
		c.lastNote = note
	}
	c.data = data
	c.lastTime = micros
	c.count++
	return c.size() - sizeBefore
}

// entries decodes the chunk, up to any damage.
func (c *chunk) entries() []Entry {
	r := reader{data: c.data}
	appendix := c.appendix
	var entries []Entry
	var e Entry // keeps the texts that do not change from one entry to the next
	var micros int64
	for len(r.data) > 0 {
		if rest, found := bytes.CutPrefix(r.data, []byte(appendixMark)); found {
			appendix = rest
			break
		}
		micros += r.number()
		e.Sequence = c.first + uint64(len(entries))
		e.Time = time.UnixMicro(micros)
		e.Duration = time.Duration(r.number())
		e.RequestBytes = int(r.number())
		e.ResultBytes = int(r.number())
		e.Attempts = int(r.number())
		changed := r.number()
		e.InputTokens = int(changed >> textFields & maxTokens)
		e.OutputTokens = int(changed >> (textFields + tokenBits) & maxTokens)
		for i, text := range e.texts() {
			if changed&(1<<i) != 0 {
				*text = r.text()
			}
		}
		if r.damaged {
			break
		}
		entries = append(entries, e)
	}
	applyAppendix(entries, appendix)
	return entries
}

// A reader takes numbers and texts off the front of some data. What it cannot read is zero.
type reader struct {
	data    []byte
	damaged bool
}

func (r *reader) number() int64 {
	value, size := binary.Varint(r.data)
	if size <= 0 {
		r.damaged = true
		return 0
	}
	r.data = r.data[size:]
	return value
}

func (r *reader) text() string {
	size := r.number()
	if size < 0 || size > int64(len(r.data)) {
		r.damaged = true
		return ""
	}
	text := string(r.data[:size])
	r.data = r.data[size:]
	return text
}
