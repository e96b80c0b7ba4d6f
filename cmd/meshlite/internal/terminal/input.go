package terminal

import (
	"bytes"
	"context"
	"errors"
	"io"
	"os"
	"strings"
	"sync"

	"golang.org/x/term"
)

// An Input reads a stream, such as stdin, whose own reads cannot be interrupted. It takes
// nothing from the stream before it is first used. One goroutine may use it at a time.
type Input struct {
	stream  io.Reader
	start   func() // starts pump, once
	chunks  chan []byte
	err     error  // set before chunks is closed
	pending []byte // the unread part of the last chunk
}

// NewInput returns an Input that reads stream.
func NewInput(stream io.Reader) *Input {
	in := &Input{stream: stream, chunks: make(chan []byte)}
	in.start = sync.OnceFunc(func() { go in.pump(stream) })
	return in
}

func (in *Input) pump(stream io.Reader) {
	defer close(in.chunks)
	buffer := make([]byte, 32<<10)
	for in.err == nil {
		var n int
		n, in.err = stream.Read(buffer)
		if n > 0 {
			in.chunks <- bytes.Clone(buffer[:n])
		}
	}
}

// Peek waits for some bytes, and leaves them to be read.
func (in *Input) Peek(ctx context.Context) ([]byte, error) {
	in.start()
	if len(in.pending) == 0 {
		select {
		case chunk, open := <-in.chunks:
			if !open {
				return nil, in.err
			}
			in.pending = chunk
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		}
	}
	return in.pending, nil
}

const maxLine = 1 << 20

// Line returns the next line, without its line break.
func (in *Input) Line(ctx context.Context) (string, error) {
	var line []byte
	ended := false
	for !ended {
		chunk, err := in.Peek(ctx)
		if errors.Is(err, io.EOF) && len(line) > 0 {
			break
		}
		if err != nil {
			return "", err
		}
		chunk, in.pending, ended = bytes.Cut(chunk, []byte("\n"))
		line = append(line, chunk...)
		if len(line) > maxLine {
			return "", errors.New("a line of input is longer than 1 MiB")
		}
	}
	return strings.TrimSuffix(string(line), "\r"), nil
}

// Secret returns up to limit bytes of an input that has not been used. From a terminal it returns
// one line, which it asks for with prompt, and which is not shown as it is typed.
func (in *Input) Secret(ctx context.Context, limit int64, prompt func()) ([]byte, error) {
	file, isFile := in.stream.(*os.File)
	if !isFile || !term.IsTerminal(int(file.Fd())) {
		return io.ReadAll(io.LimitReader(in.Reader(ctx), limit))
	}
	state, err := term.GetState(int(file.Fd()))
	if err != nil {
		return nil, err
	}
	prompt()
	var line []byte
	done := make(chan error, 1)
	go func() {
		var err error
		line, err = term.ReadPassword(int(file.Fd()))
		done <- err
	}()
	select {
	case err := <-done:
		return line, err
	case <-ctx.Done():
		return nil, errors.Join(context.Cause(ctx), term.Restore(int(file.Fd()), state))
	}
}

// Reader returns a reader of the rest, which fails when ctx ends.
func (in *Input) Reader(ctx context.Context) io.Reader { return inputReader{ctx: ctx, in: in} }

type inputReader struct {
	ctx context.Context
	in  *Input
}

func (r inputReader) Read(p []byte) (int, error) {
	chunk, err := r.in.Peek(r.ctx)
	n := copy(p, chunk)
	r.in.pending = chunk[n:]
	return n, err
}
