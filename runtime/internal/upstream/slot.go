package upstream

import (
	"context"
	"sync/atomic"

	"github.com/meshlite/meshlite/tool"
)

// A slot holds the session that calls go to. One goroutine sets it.
type slot struct {
	state atomic.Pointer[slotState]
}

// A slotState has a session, or the reason that none will come, or neither while one is made.
type slotState struct {
	session  *session
	err      error
	replaced chan struct{}
}

// failure is err as the error of a call that finds no session.
func (state *slotState) failure() *tool.Error {
	code := tool.Unavailable
	if tool.CodeOf(state.err) == tool.Denied {
		code = tool.Denied
	}
	return tool.Errorf(code, tool.NotRun, "%s", describe(state.err))
}

func (sl *slot) set(s *session, err error) {
	if old := sl.state.Swap(&slotState{s, err, make(chan struct{})}); old != nil {
		close(old.replaced)
	}
}

func (sl *slot) holds(s *session) bool { return sl.state.Load().session == s }

// get waits for a live session, so calls that lost theirs share one handshake.
func (sl *slot) get(ctx context.Context) (*session, error) {
	for {
		state := sl.state.Load()
		if state.err != nil {
			return nil, state.failure()
		}
		if state.session != nil && state.session.ctx.Err() == nil {
			return state.session, nil
		}
		select {
		case <-state.replaced:
		case <-ctx.Done():
			return nil, tool.Interrupted(ctx, tool.NotRun)
		}
	}
}
