// Package archive writes and reads a stream of keys and values, which is how a tenant is exported.
//
// A stream is a line that names the format, the entries, and an entry with no key that ends it. An entry
// is the lengths of its key and its value in four bytes each, those two, and the CRC-32C of all the
// stream before that, without earlier checksums. Numbers are big-endian. So damage shows at the entry
// that has it, and an entry that is lost, repeated or moved shows at the next.
package archive

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"errors"
	"hash"
	"hash/crc32"
	"io"
	"strings"

	"github.com/meshlite/meshlite/store"
	"github.com/meshlite/meshlite/tool"
)

const (
	formatName = "meshlite tenant export "
	firstLine  = formatName + "1\n"
	// maxValue is far above what a node stores under one key.
	maxValue = 1 << 30
)

func newChecksum() hash.Hash32 { return crc32.New(crc32.MakeTable(crc32.Castagnoli)) }

// A Writer writes a stream, which is whole only after [Writer.Finish].
type Writer struct {
	to       *bufio.Writer
	checksum hash.Hash32
}

// NewWriter begins a stream.
func NewWriter(to io.Writer) *Writer {
	w := &Writer{to: bufio.NewWriter(to), checksum: newChecksum()}
	w.write([]byte(firstLine))
	return w
}

// write leaves its error with the buffer, which returns it from every later write.
func (w *Writer) write(data []byte) {
	_, _ = w.to.Write(data)
	w.checksum.Write(data)
}

// Add writes an entry, whose key must not be empty.
func (w *Writer) Add(key string, value []byte) error {
	lengths := binary.BigEndian.AppendUint32(nil, uint32(len(key)))
	w.write(binary.BigEndian.AppendUint32(lengths, uint32(len(value))))
	w.write([]byte(key))
	w.write(value)
	_, err := w.to.Write(w.checksum.Sum(nil))
	return err
}

// Finish ends the stream.
func (w *Writer) Finish() error {
	if err := w.Add("", nil); err != nil {
		return err
	}
	return w.to.Flush()
}

// A Reader reads a stream. Its error is [tool.Invalid] if the stream is at fault.
type Reader struct {
	from     *bufio.Reader
	checksum hash.Hash32
	offset   int64
}

// NewReader reads the start of a stream.
func NewReader(from io.Reader) (*Reader, error) {
	r := &Reader{from: bufio.NewReader(from), checksum: newChecksum()}
	line, err := r.read(len(firstLine))
	switch {
	case strings.HasPrefix(firstLine, string(line)) && err != nil:
		return nil, err
	case !bytes.HasPrefix(line, []byte(formatName)):
		return nil, tool.Errorf(tool.Invalid, tool.NotRun, "this is not the export of a tenant: it starts with %q", line)
	case string(line) != firstLine:
		return nil, tool.Errorf(tool.Invalid, tool.NotRun, "the export is damaged, or was written by a newer meshlite: it starts with %q", line)
	}
	r.checksum.Write(line)
	return r, nil
}

// read takes memory only as the bytes arrive, since a damaged length can be huge.
func (r *Reader) read(size int) ([]byte, error) {
	data, err := io.ReadAll(io.LimitReader(r.from, int64(size)))
	r.offset += int64(len(data))
	switch {
	case err != nil && !errors.Is(err, io.ErrUnexpectedEOF):
		return data, tool.Errorf(tool.Unavailable, tool.NotRun, "read the export: %w", err)
	case len(data) < size:
		return data, tool.Errorf(tool.Invalid, tool.NotRun, "the export is cut short or damaged: it ends after %d bytes", r.offset)
	}
	return data, nil
}

// Next returns the next entry, or an empty key at the end of a stream that is whole.
func (r *Reader) Next() (store.Put, error) {
	const lengthsSize = 8
	start := r.offset
	lengths, err := r.read(lengthsSize)
	if err != nil {
		return store.Put{}, err
	}
	keySize, valueSize := binary.BigEndian.Uint32(lengths), binary.BigEndian.Uint32(lengths[4:])
	if keySize > store.MaxKey || valueSize > maxValue {
		return store.Put{}, damagedAt(start)
	}
	size := int(keySize + valueSize)
	rest, err := r.read(size + crc32.Size)
	if err != nil {
		return store.Put{}, err
	}
	r.checksum.Write(lengths)
	r.checksum.Write(rest[:size])
	if r.checksum.Sum32() != binary.BigEndian.Uint32(rest[size:]) {
		return store.Put{}, damagedAt(start)
	}
	if keySize == 0 {
		return store.Put{}, r.checkEnd()
	}
	return store.Put{Key: string(rest[:keySize]), Value: rest[keySize:size]}, nil
}

// checkEnd refuses anything after the end, such as a second export that would otherwise be lost.
func (r *Reader) checkEnd() error {
	_, err := r.from.ReadByte()
	switch {
	case errors.Is(err, io.EOF):
		return nil
	case err != nil:
		return tool.Errorf(tool.Unavailable, tool.NotRun, "read the export: %w", err)
	default:
		return tool.Errorf(tool.Invalid, tool.NotRun, "the export is damaged: more follows its end at byte %d", r.offset)
	}
}

func damagedAt(offset int64) error {
	return tool.Errorf(tool.Invalid, tool.NotRun, "the export is damaged, in the entry at byte %d", offset)
}
