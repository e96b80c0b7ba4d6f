package upstream

import (
	"cmp"
	"context"
	"errors"
	"io"
	"strings"
	"sync/atomic"
	"time"

	"github.com/meshlite/meshlite/internal/backoff"
	"github.com/meshlite/meshlite/runtime/internal/upstream/child"
	"github.com/meshlite/meshlite/runtime/internal/wire"
	"github.com/meshlite/meshlite/tool"
)

const (
	// flushWait bounds the wait for a server to take its last messages.
	flushWait = time.Second
	// maxInitializeSilence is how long a server may ignore initialize before it is also sent server/discover.
	maxInitializeSilence = 3 * time.Second
)

// errHungUp ends a session whose server has closed one of its pipes.
var errHungUp = errors.New("the server hung up")

// A Stream is a running server that takes and gives messages one to a line.
type Stream struct {
	// In is the server's standard input. Closing it must end a write that is blocked.
	In io.WriteCloser
	// Out is its standard output, which must reach its end when the server does.
	Out io.ReadCloser
	// Stop is called once In is closed. It ends the server, waits, and returns how it ended.
	Stop func() error

	// process is nil unless the server is a child process, whose unread input can be measured.
	process *child.Process
}

// Pipes returns a source that calls start at each of its own starts. The context ends when the
// server is to stop, and the end of what goes to stderr is kept for errors and status.
func Pipes(opts Options, start func(ctx context.Context, stderr io.Writer) (Stream, error)) *Source {
	startAnywhere := func(ctx context.Context, _ string, stderr io.Writer) (Stream, error) {
		return start(ctx, stderr)
	}
	return newSource(opts, pipeTransport{start: startAnywhere}, "pipes")
}

// Broken returns a source whose every start fails for the same reason.
func Broken(opts Options, reason error) *Source {
	return Pipes(opts, func(context.Context, io.Writer) (Stream, error) { return Stream{}, reason })
}

// Command returns a source that runs a child process.
func Command(opts Options, command child.Command) *Source {
	opts.Secrets = append(secretsOfArguments(command.Args), opts.Secrets...)
	opts.Secrets = append(opts.Secrets, secretsOfVariables(command.Variables())...)
	start := func(_ context.Context, dir string, stderr io.Writer) (Stream, error) {
		process, err := command.Start(dir, stderr)
		if err != nil {
			return Stream{}, err
		}
		return Stream{In: process, Out: process.Stdout, Stop: process.Stop, process: process}, nil
	}
	commandLine := append([]string{command.Path}, command.Args...)
	return newSource(opts, pipeTransport{start: start}, strings.Join(commandLine, "\x00"))
}

// A pipeTransport starts a server for each session, and speaks MCP's stdio transport to it.
type pipeTransport struct {
	// start starts the server, in a caller's own folder if dir is not empty.
	start func(ctx context.Context, dir string, stderr io.Writer) (Stream, error)
}

func (t pipeTransport) dial(s *session) error {
	opts := &s.src.opts
	stderr := &stderrBuffer{secrets: s.src.secrets, log: opts.Log, onLine: s.noteStderr}
	dir := ""
	if s.owner != nil {
		dir = s.owner.key.dir
	} else {
		s.src.stderr.Store(stderr)
	}
	ctx := s.ctx
	if s.src.embedded {
		ctx = context.WithValue(ctx, sessionKey{}, s)
	}
	stream, err := t.start(ctx, dir, stderr)
	if err != nil {
		return err
	}
	conn := &pipeConn{
		session:  s,
		stream:   stream,
		writer:   wire.NewLineWriter(stream.In, opts.Budget),
		stderr:   stderr,
		readDone: make(chan struct{}),
	}
	s.conn = conn
	s.holder().lastPipes.Store(conn)
	s.spawn(conn.logSlowStart)
	go conn.readLoop(wire.NewLineReader(&promptReader{conn: conn}, opts.Limits.Message, opts.Budget))
	return nil
}

func (pipeTransport) closeIdle() {}

// variants puts legacy first. A legacy server may die of a request that it does not know, and
// a server of both eras can ask its client questions directly only in that one.
func (pipeTransport) variants() []variant { return []variant{legacy, modern} }

// negotiate tries the variants in turn on one running server. A server of the other era mostly
// answers at once with an error. Silence cannot be told from a slow start, so no variant is
// given up for that alone.
func (pipeTransport) negotiate(open func() (*session, error), variants []variant, firstIsCached bool) (*session, error) {
	s, err := open()
	if err != nil {
		return nil, err
	}
	ctx, cancel := withHandshakeTimeout(s.ctx, s.src.opts.StartTimeout)
	defer cancel()
	// If the last server was sent both handshakes, it may have died of the second, so this one is not.
	lastSentBoth := s.src.sentBothHandshakes.Swap(false)
	maySendBoth := !lastSentBoth && !firstIsCached && len(variants) > 1
	var failures []error
	for i, v := range variants {
		if i == 0 && maySendBoth {
			err = s.legacyHandshakeUnlessModern(ctx)
		} else {
			err = s.handshake(ctx, v)
		}
		if err == nil {
			return s, nil
		}
		failures = append(failures, err)
		if ctx.Err() != nil {
			break
		}
	}
	return nil, s.close(joinHandshakeErrors(failures))
}

// legacyHandshakeUnlessModern tries the legacy variant, and gives up early on a server that ignores
// it and proves to be modern.
func (s *session) legacyHandshakeUnlessModern(ctx context.Context) error {
	ctx, giveUp := context.WithCancelCause(ctx)
	defer giveUp(nil)
	s.spawn(func() {
		if s.answersOnlyDiscover(ctx) {
			giveUp(tool.Errorf(tool.Timeout, tool.NotRun, "the server ignores it"))
		}
	})
	return s.handshake(ctx, legacy)
}

// answersOnlyDiscover sends server/discover once the server has read initialize and stayed silent,
// and reports whether it answers as a modern server. The context ends if it answers initialize.
func (s *session) answersOnlyDiscover(ctx context.Context) bool {
	silence := min(s.src.opts.StartTimeout/20, maxInitializeSilence)
	if conn, onPipes := s.conn.(*pipeConn); onPipes {
		conn.awaitInputRead(ctx, silence/10)
	}
	if !backoff.Sleep(ctx, silence) {
		return false
	}
	s.src.sentBothHandshakes.Store(true)
	result, err := s.do(ctx, s.controlRequestIn(modern, wire.Discover, nil))
	if err != nil || checkVersions(result) != nil {
		return false
	}
	// The pause lets a server of both eras answer initialize after all.
	return backoff.Sleep(ctx, silence/3)
}

// A pipeConn carries a session over a Stream.
type pipeConn struct {
	session *session
	stream  Stream
	writer  *wire.LineWriter
	stderr  *stderrBuffer
	// readDone is closed when all of the server's output has been handled.
	readDone chan struct{}

	// unfinishedLine is the start of a line that a starting server has not ended. It is guarded by session.mu.
	unfinishedLine []byte
	// firstIDAfterPost is the lowest id of a request that follows the last notification or response.
	firstIDAfterPost atomic.Int64
}

// awaitInputRead polls until a child process has read all that was written to it, or ctx ends.
// For any other server it returns at once.
func (c *pipeConn) awaitInputRead(ctx context.Context, interval time.Duration) {
	if c.stream.process == nil {
		return
	}
	for {
		if !backoff.Sleep(ctx, interval) || !c.stream.process.HasUnreadInput() {
			return
		}
	}
}

func (c *pipeConn) readLoop(lines *wire.LineReader) {
	defer close(c.readDone)
	s := c.session
	for {
		line, err := lines.Next()
		if dropped, ok := errors.AsType[*wire.LimitError](err); ok {
			s.handleDropped(dropped)
			continue
		}
		switch {
		case err != nil:
			s.end(errHungUp)
			return
		case s.isTruncated(line, lines.Err()):
			s.logSkipped(line) // The call's error is to say how the server ended.
			s.noteStray(notMCP, line, nil)
		default:
			s.receive(line, nil)
		}
	}
}

func (c *pipeConn) send(ctx context.Context, req *outboundRequest) error {
	if req.servesCall() {
		if err := c.session.awaitLiveness(ctx); err != nil {
			return err
		}
	}
	line, err := c.writer.Write(ctx, req.body)
	req.line = line
	req.body = nil // It may be large, and only the writer needs it from here on.
	if err == nil || ctx.Err() != nil {
		return nil
	}
	if overBudget, ok := errors.AsType[*wire.LimitError](err); ok {
		return tool.Errorf(overBudget.Code, tool.NotRun, "%w", err)
	}
	c.session.end(errHungUp)
	return nil
}

func (c *pipeConn) post(ctx context.Context, message []byte) error {
	c.firstIDAfterPost.Store(c.session.lastID.Load() + 1)
	_, err := c.writer.Write(ctx, message)
	return err
}

func (c *pipeConn) withdraw(req *outboundRequest) bool {
	if req.line == nil {
		return true
	}
	return c.writer.Withdraw(req.line)
}

// close stops the server, and delivers every reply that it has written, however it ends.
func (c *pipeConn) close(reason error) error {
	hungUp := errors.Is(reason, errHungUp)
	ctx, cancel := context.WithTimeout(context.Background(), flushWait)
	defer cancel()
	if hungUp {
		cancel() // Nothing is left to flush to.
	}
	_ = c.writer.Close(ctx) // Each request learns from withdraw whether it was written.
	_ = c.stream.In.Close()
	exit := c.stream.Stop()
	select {
	case <-c.readDone:
	case <-time.After(backgroundTimeout): // Something that the server started holds the pipe open.
	}
	_ = c.stream.Out.Close()
	<-c.readDone
	<-c.writer.Done()
	c.stderr.flush()
	if c.stream.process != nil {
		unread := c.stream.process.DiscardUnreadInput()
		c.writer.MarkUnread(unread)
	}

	failure := &tool.Error{
		Code:    cmp.Or(tool.CodeOf(reason), tool.Unavailable),
		Outcome: tool.NotRun,
		Message: messageOf(reason),
		Cause:   reason,
	}
	if hungUp {
		failure = tool.Errorf(tool.Crashed, tool.NotRun, "the server ended: %w", cmp.Or(exit, errors.New("it closed its output")))
	}
	failure.Message += c.describeOutput()
	return failure
}
