package scripts

import (
	"context"
	"sync"

	"github.com/meshlite/meshlite/tool"
)

// sharesOfInstances is how many callers it takes to use all of limits.pluginInstances.
const sharesOfInstances = 8

// shares keep one caller's scripts from taking every instance.
type shares struct {
	// These bound one caller's scripts: those that run, and those that run or wait.
	running, admitted int

	mu      sync.Mutex
	byOwner map[shareKey]*share
}

type shareKey struct {
	tenant   string
	identity tool.Identity
	// depth keeps a script from waiting for those that it is nested in.
	depth int
}

type share struct {
	slots    chan struct{} // holds a value for each script that runs
	turn     chan struct{} // holds a value while one of them is worked on outside the sandbox
	admitted int
}

// inTurn does work that nothing can interrupt, for one of the caller's scripts at a time.
func (s *share) inTurn(ctx context.Context, work func() error) error {
	select {
	case s.turn <- struct{}{}:
		defer func() { <-s.turn }()
		return work()
	case <-ctx.Done():
		return tool.Interrupted(ctx, tool.NotRun)
	}
}

// enter waits until the caller has room for one more script, which then ends with leave.
func (s *shares) enter(ctx context.Context, call *tool.Call) (own *share, leave func(), err error) {
	key := shareKey{tenant: call.Caller.Tenant, identity: call.Caller.Principal().Identity, depth: call.Route.Depth}
	own = s.admit(key)
	if own == nil {
		return nil, nil, tool.Errorf(tool.Overloaded, tool.NotRun, "the caller has %d scripts in flight, its limit (limits.sourceCalls)", s.admitted)
	}
	select {
	case own.slots <- struct{}{}:
		return own, func() {
			<-own.slots
			s.dismiss(key)
		}, nil
	case <-ctx.Done():
		s.dismiss(key)
		failure := tool.Interrupted(ctx, tool.NotRun)
		failure.Message += ", while the script waited for its caller's others (limits.pluginInstances)"
		return nil, nil, failure
	}
}

// admit returns nil if the caller has too many scripts.
func (s *shares) admit(key shareKey) *share {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.byOwner == nil {
		s.byOwner = map[shareKey]*share{}
	}
	own := s.byOwner[key]
	if own == nil {
		own = &share{slots: make(chan struct{}, s.running), turn: make(chan struct{}, 1)}
		s.byOwner[key] = own
	}
	if own.admitted == s.admitted {
		return nil
	}
	own.admitted++
	return own
}

func (s *shares) dismiss(key shareKey) {
	s.mu.Lock()
	defer s.mu.Unlock()
	own := s.byOwner[key]
	own.admitted--
	if own.admitted == 0 {
		delete(s.byOwner, key)
	}
}
