package state

import (
	"context"
	"crypto/rand"
	"slices"
	"time"

	"github.com/meshlite/meshlite/store"
	"github.com/meshlite/meshlite/tool"
)

// linger is how long a replica keeps a distributed lock that it does not use, and how
// often the line is read in case a watch has stalled. A short time means that an idle
// replica's death holds nobody up.
const linger = 250 * time.Millisecond

// A ticket is a place in the line for a distributed lock: a claim under the lock's
// prefix. The oldest ticket holds the lock, so replicas take turns in order.
type ticket struct {
	store   store.Store
	line    string
	claim   *store.Claim
	changed <-chan struct{}
	unwatch context.CancelFunc
}

// takeTicket returns once the new ticket holds the lock.
func takeTicket(ctx context.Context, shared store.Shared, line string) (*ticket, error) {
	claim, err := shared.Claim(ctx, line+rand.Text(), nil)
	if err != nil {
		return nil, err
	}
	watching, unwatch := context.WithCancel(context.Background())
	t := &ticket{store: shared, line: line, claim: claim, changed: shared.Watch(watching, line), unwatch: unwatch}
	if err := t.awaitTurn(ctx); err != nil {
		t.release()
		return nil, err
	}
	return t, nil
}

func (t *ticket) awaitTurn(ctx context.Context) error {
	mine := t.claim.Fence.Version
	for {
		line, err := t.store.Scan(ctx, t.line, "", 0)
		switch {
		case err != nil:
			return err
		case !slices.ContainsFunc(line, func(e store.Entry) bool { return e.Version == mine }):
			return errLockLost()
		case !slices.ContainsFunc(line, func(e store.Entry) bool { return e.Version < mine }):
			return nil
		}
		select {
		case <-t.changed:
		case <-time.After(linger):
		case <-ctx.Done():
			return tool.Interrupted(ctx, tool.Unknown)
		}
	}
}

// keep returns when the lock is wanted elsewhere, unused or lost, or when ctx ends.
func (t *ticket) keep(ctx context.Context, busy func() bool) {
	tick := time.NewTicker(linger)
	defer tick.Stop()
	for t.alone(ctx) {
		select {
		case <-t.changed:
		case <-tick.C:
			if !busy() {
				return
			}
		case <-t.claim.Lost:
			return
		case <-ctx.Done():
			return
		}
	}
}

func (t *ticket) alone(ctx context.Context) bool {
	line, err := t.store.Scan(ctx, t.line, "", 2)
	return err == nil && len(line) == 1 && line[0].Key == t.claim.Fence.Key
}

func (t *ticket) release() {
	t.unwatch()
	t.claim.Release()
}

func errLockLost() error {
	return tool.Errorf(tool.Conflict, tool.NotRun, "this replica lost its lock on the plugin's state, so the call's writes were dropped")
}
