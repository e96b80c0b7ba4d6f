package front

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/meshlite/meshlite/runtime/internal/auth"
	"github.com/meshlite/meshlite/runtime/internal/wire"
	"github.com/meshlite/meshlite/tool"
)

// slotWait is how long a stream is left unread while it has all the requests in flight that
// it may. After that it is read and refused, since cancellations and answers come the same way.
const slotWait = 5 * time.Second

// StreamOptions say who is at the other end of a byte stream.
type StreamOptions struct {
	Identity tool.Identity
	Groups   []string
	// Dir is the client's working folder.
	Dir string
	// Expose names the view.
	Expose string
}

// A stream is one client on a byte stream, with a message to a line.
type stream struct {
	client
	lines lineOutlet

	// work counts the goroutines that may still write.
	work  tally
	slots chan struct{}
	// Only the reading goroutine uses these.
	stalled, announcing bool
}

type lineOutlet struct{ *wire.LineWriter }

func (o lineOutlet) send(ctx context.Context, message []byte) error {
	_, err := o.Write(ctx, message)
	return err
}

func (o lineOutlet) offer(message []byte) { o.TryWrite(message) }

// ServeStream serves one client until r ends or the server closes, and returns when every
// reply is written. If ctx ends or a write fails, it cancels the client's calls. A read or
// a write may still be blocked when it returns; closing r and w ends that.
func (s *Server) ServeStream(ctx context.Context, r io.Reader, w io.Writer, options StreamOptions) error {
	view, err := s.cfg.View(options.Expose)
	if err != nil {
		return err
	}
	if !s.busy.enter() {
		return errStopping()
	}
	defer s.busy.leave()

	session := newSession(ctx, options.Dir)
	defer session.end(errSessionEnded())
	defer context.AfterFunc(s.aborted, func() { session.end(errStopping()) })()
	reading, stopReading := context.WithCancelCause(session.ctx)
	defer context.AfterFunc(s.closing, func() { stopReading(io.EOF) })()

	st := &stream{lines: lineOutlet{wire.NewLineWriter(w, nil)}, slots: make(chan struct{}, s.cfg.Limits.SourceCalls)}
	who := auth.Principal{Identity: options.Identity, Groups: options.Groups, Valid: session.ctx}
	st.client = client{server: s, view: view, who: who, out: st.lines, session: session, reading: reading}
	session.attach(st.lines)
	go func() { stopReading(st.read(r)) }()
	return st.finish()
}

// finish waits for the end of reading, and then for the replies.
func (st *stream) finish() error {
	st.unlessWritingFails(st.reading.Done())
	st.session.questions.close(tool.Errorf(tool.Unavailable, tool.Unknown, "the client has closed its side, so it cannot answer"))
	idle := st.work.close()
	st.unlessWritingFails(idle)
	<-idle
	if err := st.lines.Close(st.session.ctx); err != nil {
		return fmt.Errorf("write to the client: %w", err)
	}
	if err := context.Cause(st.reading); !errors.Is(err, io.EOF) {
		return fmt.Errorf("read from the client: %w", err)
	}
	return nil
}

func (st *stream) unlessWritingFails(event <-chan struct{}) {
	select {
	case <-event:
	case <-st.lines.Done():
		st.session.end(tool.Errorf(tool.Cancelled, tool.Unknown, "the client has gone: %w", st.lines.Close(context.Background())))
	}
}

func (st *stream) read(r io.Reader) error {
	lines := wire.NewLineReader(r, st.server.cfg.Limits.Message, st.server.cfg.Budget)
	for {
		line, err := lines.Next()
		refusal, refusedLine := errors.AsType[*wire.Refusal](err)
		if err != nil && !refusedLine {
			return err
		}
		if !st.work.enter() {
			return io.EOF
		}
		switch {
		case refusedLine:
			st.refuse(refusal)
		case wire.IsBatch(line):
			st.handleBatch(line)
		default:
			st.handle(line)
		}
		st.work.leave()
	}
}

func (st *stream) refuse(refusal *wire.Refusal) {
	if refusal.Reply {
		st.session.questions.settle(refusal.ID, answer{err: tool.Errorf(refusal.Code, tool.Unknown, "the client's answer: %w", refusal)})
		return
	}
	st.write(errorReply(refusal.ID, failureError(refused(refusal))))
}

func (st *stream) handle(line []byte) {
	message, fault := wire.ParseWithParams(line, st.server.cfg.Limits.Nesting)
	switch {
	case fault != nil:
		st.write(st.session.spoilt(line, message.Message, fault))
	case message.IsRequest():
		st.handleRequest(st.exchange(&message))
	default:
		st.session.accept(message.Message)
	}
}

func (st *stream) handleRequest(x *exchange) {
	switch {
	case x.Method == wire.Initialize || x.Method == wire.SetLogLevel || x.Method == wire.Ping:
		// These are quick, and the requests that follow depend on the first two.
		st.write(x.serve(x.begin(st.session.ctx)))
		st.startAnnouncing()
	case st.takeSlot():
		ctx := x.begin(st.session.ctx)
		st.spawn(func() {
			st.write(x.serve(ctx))
			<-st.slots
		})
	default:
		st.write(x.reply(nil, st.errBusy()))
	}
}

func (st *stream) handleBatch(line []byte) {
	messages, fault := st.splitBatch(line)
	if fault == nil && !st.takeSlot() {
		fault = failureError(st.errBusy())
	}
	if fault != nil {
		st.write(errorReply(nil, fault))
		return
	}
	finish, _ := st.startBatch(st.session.ctx, messages)
	st.spawn(func() {
		st.write(finish())
		<-st.slots
	})
}

// startAnnouncing tells a client that has initialized of changes to its lists.
func (st *stream) startAnnouncing() {
	if !st.announcing && st.session.version() != "" {
		st.announcing = true
		st.spawn(func() { st.announce(st.reading, &st.session.lists, allKinds(), nil) })
	}
}

// spawn runs work that finish waits for.
func (st *stream) spawn(work func()) {
	if !st.work.enter() { // the stream stopped just now, but still waits for the reading goroutine
		work()
		return
	}
	go func() {
		defer st.work.leave()
		work()
	}()
}

func (st *stream) takeSlot() bool {
	select {
	case st.slots <- struct{}{}:
		st.stalled = false
		return true
	default:
	}
	if st.stalled {
		return false
	}
	select {
	case st.slots <- struct{}{}:
	case <-time.After(slotWait):
		st.stalled = true
	case <-st.session.ctx.Done():
		st.stalled = true
	}
	return !st.stalled
}

func (st *stream) errBusy() *tool.Error {
	return tool.Errorf(tool.Overloaded, tool.NotRun, "this client has %d requests in flight already (limits.sourceCalls)", cap(st.slots))
}

func (st *stream) write(r reply) {
	if r.size() > 0 {
		defer st.server.cfg.Budget.Release(st.server.charge(r))
		_ = st.lines.send(st.session.ctx, r.line()) // finish reports the failure
	}
}

// charge counts a reply against the budget while it waits for its client, and returns the
// bytes to release. A reply that does not fit is delivered all the same: its tool has run.
func (s *Server) charge(r reply) int {
	if s.cfg.Budget.Take(r.size()) {
		return r.size()
	}
	return 0
}
