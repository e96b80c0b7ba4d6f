package mux

import (
	"errors"
	"io"
	"sync"
	"sync/atomic"
)

// maxYamuxPings bounds yamux's own pings in one tick, as each costs it a goroutine.
const maxYamuxPings = 8

// An intake follows yamux's frames as they arrive, and stops reading while too many of
// their bytes lie unread in its streams.
type intake struct {
	from   io.Reader
	limit  int64
	ending func()
	unread atomic.Int64
	pings  atomic.Int32

	header [yamuxHeaderSize]byte
	have   int   // bytes of header
	body   int64 // bytes left in the current frame

	mu      sync.Mutex
	room    sync.Cond
	stopped atomic.Pointer[error] // set with mu held
}

func (in *intake) Read(p []byte) (int, error) {
	if in.full() {
		if err := in.awaitRoom(); err != nil {
			return 0, in.fail(err)
		}
	}
	n, err := in.from.Read(p)
	if n > 0 {
		err = in.follow(p[:n]) // TLS repeats an error of its own at the next read
	}
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		err = errHungUp
	}
	if err != nil {
		return 0, in.fail(err)
	}
	return n, nil
}

func (in *intake) follow(p []byte) error {
	for len(p) > 0 {
		if n := min(in.body, int64(len(p))); n > 0 {
			in.unread.Add(n)
			in.body, p = in.body-n, p[n:]
			continue
		}
		n := copy(in.header[in.have:], p)
		if in.have, p = in.have+n, p[n:]; in.have < yamuxHeaderSize {
			break
		}
		in.have, in.body = 0, yamuxBody(in.header[:])
		switch kind := in.header[1]; {
		case kind > yamuxLastType:
			return violation("a yamux frame of an unknown type")
		case kind == yamuxPing && in.pings.Add(1) > maxYamuxPings:
			return violation("a flood of yamux pings")
		}
	}
	return nil
}

// fail is called by yamux's reader, once its streams hold all that they will ever get.
func (in *intake) fail(err error) error {
	in.stop(err)
	in.ending()
	return err
}

func (in *intake) full() bool { return in.unread.Load() > in.limit }

func (in *intake) awaitRoom() error {
	in.mu.Lock()
	defer in.mu.Unlock()
	for in.full() && in.cause() == nil {
		in.room.Wait()
	}
	return in.cause()
}

// consumed records that n bytes were read from a stream.
func (in *intake) consumed(n int) {
	if left := in.unread.Add(-int64(n)); left <= in.limit && left+int64(n) > in.limit {
		in.mu.Lock()
		defer in.mu.Unlock()
		in.room.Signal()
	}
}

// stop records why reading ended. The first cause stands.
func (in *intake) stop(cause error) {
	in.mu.Lock()
	defer in.mu.Unlock()
	in.stopped.CompareAndSwap(nil, &cause)
	in.room.Signal()
}

// cause returns why reading ended, or nil.
func (in *intake) cause() error {
	if cause := in.stopped.Load(); cause != nil {
		return *cause
	}
	return nil
}
