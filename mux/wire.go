package mux

import (
	"encoding/binary"
	"errors"
	"io"
	"net"
	"runtime"
	"sync"
	"sync/atomic"
)

// The little of yamux's framing that a wire needs to know.
const (
	yamuxHeaderSize = 12
	yamuxData       = 0
	yamuxPing       = 2

	// maxYamuxPings bounds yamux's own pings in one tick, as each costs it a goroutine.
	maxYamuxPings = 8
)

// yamuxBody returns how many bytes follow a yamux header.
func yamuxBody(header []byte) int64 {
	if header[1] != yamuxData {
		return 0
	}
	return int64(binary.BigEndian.Uint32(header[8:]))
}

// A wire sits between yamux and TLS, and supplies what yamux lacks: collected writes,
// and a bound on the unread bytes of all streams together.
type wire struct {
	*collector
	*intake
	socket *socket
}

func newWire(socket *socket, secure net.Conn, maxUnread int64) *wire {
	out := &collector{to: secure, wake: make(chan struct{}, 1)}
	out.room.L = &out.mu
	in := &intake{from: secure, limit: maxUnread}
	in.room.L = &in.mu
	return &wire{out, in, socket}
}

// Close cuts the connection. It never waits.
func (w *wire) Close() error {
	w.socket.cut()
	w.collector.stop()
	w.intake.stop(net.ErrClosed)
	return nil
}

// A collector joins yamux's writes, two for each frame, into few large ones.
type collector struct {
	to   io.Writer
	wake chan struct{}

	// calls counts the calls under way. With one, nothing is gained by waiting for others.
	calls atomic.Int32

	mu          sync.Mutex
	room        sync.Cond
	buf, spare  []byte
	bodyDue     bool // buf ends with the header of a frame that has a body
	flushing    bool
	stopped     bool
	writeFailed error
}

// Write is called by one goroutine only. It hides a failure of the connection, so that
// yamux goes on to read what the other side sent before it.
func (c *collector) Write(p []byte) (int, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for c.flushing && len(c.buf) >= piece && !c.stopped {
		c.room.Wait()
	}
	if c.stopped {
		return len(p), nil
	}
	c.buf = append(c.buf, p...)
	c.bodyDue = !c.bodyDue && yamuxBody(p) > 0
	if c.bodyDue || c.flushing {
		return len(p), nil
	}
	c.flushing = true
	if c.calls.Load() <= 1 {
		c.flush()
	} else {
		c.wake <- struct{}{}
	}
	return len(p), nil
}

// run flushes on behalf of many calls, until the collector stops.
func (c *collector) run() {
	for range c.wake {
		runtime.Gosched() // lets the other calls add their frames
		c.mu.Lock()
		c.flush()
		c.mu.Unlock()
	}
}

// flush empties the buffer. It is called with mu held, and releases it while it writes.
func (c *collector) flush() {
	for len(c.buf) > 0 {
		out := c.buf
		c.buf = c.spare[:0]
		c.room.Broadcast()
		if c.writeFailed == nil {
			c.mu.Unlock()
			_, err := c.to.Write(out)
			c.mu.Lock()
			c.writeFailed = err
		}
		c.spare = out
	}
	c.flushing = false
}

func (c *collector) failure() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.writeFailed
}

func (c *collector) stop() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.stopped {
		c.stopped = true
		close(c.wake)
		c.room.Broadcast()
	}
}

// An intake follows yamux's frames as they arrive, and stops reading while too many of
// their bytes lie unread in its streams.
type intake struct {
	from   io.Reader
	limit  int64
	unread atomic.Int64
	pings  atomic.Int32

	header [yamuxHeaderSize]byte
	have   int   // bytes of header
	body   int64 // bytes left in the current frame

	mu      sync.Mutex
	room    sync.Cond
	stopped error
}

func (in *intake) Read(p []byte) (int, error) {
	if in.full() {
		if err := in.awaitRoom(); err != nil {
			return 0, err
		}
	}
	n, err := in.from.Read(p)
	in.follow(p[:n])
	if in.pings.Load() > maxYamuxPings {
		n, err = 0, violation("a flood of yamux pings")
	}
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		in.stop(errHungUp)
	} else if err != nil {
		in.stop(err)
	}
	return n, err
}

func (in *intake) follow(p []byte) {
	for len(p) > 0 {
		if n := min(in.body, int64(len(p))); n > 0 {
			in.unread.Add(n)
			in.body, p = in.body-n, p[n:]
			continue
		}
		n := copy(in.header[in.have:], p)
		if in.have, p = in.have+n, p[n:]; in.have == yamuxHeaderSize {
			in.have, in.body = 0, yamuxBody(in.header[:])
			if in.header[1] == yamuxPing {
				in.pings.Add(1)
			}
		}
	}
}

func (in *intake) full() bool { return in.unread.Load() > in.limit }

func (in *intake) awaitRoom() error {
	in.mu.Lock()
	defer in.mu.Unlock()
	for in.full() && in.stopped == nil {
		in.room.Wait()
	}
	return in.stopped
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
	if in.stopped == nil {
		in.stopped = cause
	}
	in.room.Signal()
}

// cause returns why reading ended, or nil.
func (in *intake) cause() error {
	in.mu.Lock()
	defer in.mu.Unlock()
	return in.stopped
}
