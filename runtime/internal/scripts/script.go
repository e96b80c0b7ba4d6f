package scripts

import (
	"cmp"
	"context"
	"encoding/json"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/meshlite/meshlite/internal/rawjson"
	"github.com/meshlite/meshlite/internal/scripting"
	"github.com/meshlite/meshlite/plugins"
	"github.com/meshlite/meshlite/tool"
)

const (
	// interruptGrace is how long a stopped script may go on computing, for the engine to interrupt it
	// and say where it was. The engine never looks up from some of its own functions.
	interruptGrace = time.Second
	// unwindGrace is how long it may take from then on. The engine frees a script's values before it says where it was.
	unwindGrace = 5 * time.Second
	// A script is interrupted when it has less than memoryReserve left, or a quarter of a small limit,
	// since it takes memory to say where it was.
	memoryReserve = 4 * tool.MiB
)

// A script is one run of a script's text. It is the [scripting.Monitor] of its guest.
type script struct {
	cfg    *Config
	outer  *tool.Call // the call that runs the script
	source *source

	cancel   context.CancelCauseFunc
	progress progressSum
	hints    atomic.Int32 // counts the calls of unknown tools

	mu sync.Mutex
	// stopped says which limit the script has passed, or is nil.
	stopped *tool.Error
	waiting bool
	// unwinding says that the engine has been told to interrupt the script.
	unwinding bool
	// timer stops the script when its time is up. Once it is stopped, timer ends its grace.
	timer *time.Timer
	// timeLeft is as of resumedAt, which is zero while the clock is paused.
	timeLeft  time.Duration
	resumedAt time.Time
	console   []byte
	// thrown has a stack trace of where the script ended, if that is known.
	thrown string
	// lastPlace has a stack trace of where it last made a call or set a timer.
	lastPlace string
	calls     []*callRecord
	// unparsed says that the engine found a syntax error, so that none of the script has run.
	unparsed bool
}

var _ scripting.Monitor = (*script)(nil)

func newScript(cfg *Config, outer *tool.Call, source *source) *script {
	return &script{cfg: cfg, outer: outer, source: source, timeLeft: cfg.Limits.ScriptTimeout}
}

type scriptKey struct{}

// run returns when the script and all its calls have ended.
func (s *script) run(ctx context.Context, plugin *plugins.Plugin) (tool.Result, error) {
	ctx, s.cancel = context.WithCancelCause(context.WithValue(ctx, scriptKey{}, s))
	defer s.cancel(nil)
	var arguments rawjson.Object
	arguments.AddString("code", s.source.javaScript)
	arguments.Add("maxCalls", strconv.AppendInt(nil, int64(s.cfg.Limits.ScriptCalls), 10))
	result, err := plugin.Call(ctx, &tool.Call{
		Method:    tool.CallTool,
		Name:      "run",
		Arguments: arguments.Bytes(),
		Back:      s,
		Route:     s.outer.Route,
	})
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.timer != nil {
		s.timer.Stop()
	}
	return s.reportLocked(result, err)
}

// stopLocked ends the script for passing a limit. The first reason counts.
func (s *script) stopLocked(reason *tool.Error) {
	if s.stopped != nil {
		return
	}
	s.stopped = reason
	s.timer.Stop()
	if s.waiting {
		s.cancel(reason)
		return
	}
	s.timer = time.AfterFunc(interruptGrace, func() { s.cancel(reason) })
}

// Begin starts the clock, so that the wait for an instance does not count.
func (s *script) Begin() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.resumedAt = time.Now()
	s.timer = time.AfterFunc(s.timeLeft, func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.stopLocked(tool.Errorf(tool.Timeout, tool.Unknown, "the script ran for more than %s (limits.scriptTimeout)", s.cfg.Limits.ScriptTimeout))
	})
}

// BeginWait pauses the clock during a wait for calls, which may have questions for a person.
func (s *script) BeginWait(forCalls bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.waiting = true
	switch {
	case s.stopped != nil:
		s.cancel(s.stopped)
	case forCalls && s.timer.Stop():
		s.timeLeft -= time.Since(s.resumedAt)
		s.resumedAt = time.Time{}
	}
}

// EndWait implements [scripting.Monitor].
func (s *script) EndWait() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.waiting = false
	if s.stopped == nil && s.resumedAt.IsZero() {
		s.resumedAt = time.Now()
		s.timer.Reset(s.timeLeft)
	}
}

// ShouldInterrupt implements [scripting.Monitor].
func (s *script) ShouldInterrupt(memory tool.Size) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if limit := s.cfg.Limits.ScriptMemory; memory > limit-min(memoryReserve, limit/4) {
		s.stopLocked(s.outOfMemory())
	}
	if s.stopped != nil && !s.unwinding {
		s.unwinding = true
		s.timer.Reset(unwindGrace)
	}
	return s.stopped != nil
}

func (s *script) outOfMemory() *tool.Error {
	return tool.Errorf(tool.TooLarge, tool.Unknown, "the script ran out of memory: its limit is %s (limits.scriptMemory)", s.cfg.Limits.ScriptMemory)
}

// Print implements [scripting.Monitor].
func (s *script) Print(text []byte) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if tool.Size(len(s.console)+len(text)) > s.cfg.Limits.ScriptOutput {
		s.stopLocked(s.tooMuchOutput())
		return
	}
	s.console = append(s.console, text...)
}

func (s *script) tooMuchOutput() *tool.Error {
	return tool.Errorf(tool.TooLarge, tool.Unknown, "the script returned and printed more than %s of output (limits.scriptOutput)", s.cfg.Limits.ScriptOutput)
}

// Threw implements [scripting.Monitor].
func (s *script) Threw(description string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.thrown = cmp.Or(s.thrown, description)
}

// Notify does nothing. Only the script's calls reach its caller, each with a [callBack].
func (*script) Notify(tool.Method, json.RawMessage) {}

// Ask refuses, for the same reason.
func (*script) Ask(context.Context, tool.Method, json.RawMessage) (json.RawMessage, error) {
	return nil, tool.Errorf(tool.Denied, tool.NotRun, "only the tools that a script calls can ask questions")
}
