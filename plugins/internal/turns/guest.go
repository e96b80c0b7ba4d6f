package turns

import (
	"context"
	"time"
)

const (
	// minSlice is how long a guest computes between two turns, unless the program is saturated.
	minSlice = 500 * time.Microsecond
	// maxSlice is the longest slice, and the most that one is charged. A slice that seems longer has
	// most likely waited for a disk or for the system.
	maxSlice = 10 * time.Millisecond
	// maxMeasured is the most of one slice that counts as computed. It is longer than maxSlice, since
	// one instruction can fill all of a guest's memory.
	maxMeasured = 100 * time.Millisecond
	// rotation is how long a guest stays ahead of the others of its share. To change at each slice
	// would empty the processor's caches too often.
	rotation = 5 * time.Millisecond
)

// epoch is the zero of [now].
var epoch = time.Now()

// now reads only the monotonic clock, at half the cost of [time.Now].
func now() time.Duration { return time.Since(epoch) }

// A Guest is one instance, as a [Scheduler] sees it. One goroutine at a time uses it, and runs the
// instance's code only between [Guest.Begin] and [Guest.End].
type Guest struct {
	scheduler *Scheduler
	share     *Share
	granted   chan struct{} // gets a value with each turn

	hasTurn bool
	busy    bool // it is past its first slice
	paused  bool

	// slice is the length of the current slice. It is zero until the first tick or turn, so that
	// most short calls never read the clock.
	slice      time.Duration
	sliceStart time.Duration // moved forward by the length of each pause
	pauseStart time.Duration
	ahead      time.Duration // how long it has computed since it last went to the back of its queue
	computed   time.Duration // since the last TakeComputed
}

// NewGuest returns a guest whose time is charged to a share.
func (s *Scheduler) NewGuest(share *Share) Guest { return Guest{scheduler: s, share: share} }

// Begin returns at once, unless the guests of the share or its team already occupy every processor. Then not even the
// first slice is free, since a burst of those would add up. It reports false if ctx ends first.
func (g *Guest) Begin(ctx context.Context) bool {
	if g.scheduler.saturatedBy(g.share.account().busy.Load()) {
		const keepsPlace = false
		return g.startSlice(ctx, 0, keepsPlace)
	}
	if g.share.Team != nil {
		g.slice = minSlice
		g.sliceStart = now()
	}
	return true
}

// TakeComputed returns the length of the slices that have ended since it was last called. Unless the
// guest is in a team, that leaves out the start of each call.
func (g *Guest) TakeComputed() time.Duration {
	computed := g.computed
	g.computed = 0
	return computed
}

// Tick waits for a turn if the guest's slice is over, or until ctx ends. Call it often while the
// guest computes.
func (g *Guest) Tick(ctx context.Context) {
	if g.slice == 0 {
		g.slice = minSlice
		g.sliceStart = now()
		return
	}
	used := now() - g.sliceStart
	if used < g.slice {
		return
	}
	if !g.busy {
		g.busy = true
		g.countBusy(1)
	}
	g.computed += min(used, maxMeasured)
	g.ahead += used
	if g.ahead >= rotation {
		g.ahead = 0
	}
	g.startSlice(ctx, min(used, maxSlice), g.ahead > 0)
}

// startSlice waits for a turn, and then for the rest of the program if it has no processor to itself.
func (g *Guest) startSlice(ctx context.Context, used time.Duration, keepsPlace bool) bool {
	s := g.scheduler
	g.hasTurn = s.take(ctx, g, used, keepsPlace)
	g.sliceStart = now()
	if !g.hasTurn {
		return false
	}
	g.slice = minSlice
	if s.saturatedBy(s.busy.Load()) {
		waitStart := g.sliceStart
		s.poller.wait()
		g.sliceStart = now()
		// A program that always has work would starve a guest whose slices did not grow with its waits.
		g.slice = min(max(minSlice, (g.sliceStart-waitStart)/2), maxSlice)
	}
	return true
}

// Release gives up the guest's turn before work of the host's that could block. The slice goes on,
// and that work is part of it. The guest then finishes the slice without a turn, because to queue
// again would make each small host call cost it another guest's slice.
func (g *Guest) Release() {
	if g.hasTurn {
		g.hasTurn = false
		g.scheduler.giveBack()
	}
}

// Pause is [Guest.Release] for a wait, which is no part of the slice. [Guest.Resume] ends it.
// Neither does anything when it is repeated.
func (g *Guest) Pause() {
	if g.slice == 0 || g.paused {
		return
	}
	g.Release()
	g.paused = true
	g.pauseStart = now()
	g.countBusy(-1)
}

// Resume undoes [Guest.Pause], and never waits.
func (g *Guest) Resume() {
	if !g.paused {
		return
	}
	g.paused = false
	g.sliceStart += now() - g.pauseStart
	g.countBusy(1)
}

// End gives up all that the guest holds. It may then begin again.
func (g *Guest) End() {
	if g.slice == 0 {
		return
	}
	g.Resume()
	used := now() - g.sliceStart
	g.computed += min(used, maxMeasured)
	if g.hasTurn || g.busy {
		g.scheduler.charge(g.share, min(used, g.slice))
	}
	g.Release()
	g.countBusy(-1)
	g.busy = false
	g.slice = 0
	g.ahead = 0
}

func (g *Guest) countBusy(change int32) {
	if g.busy {
		g.share.account().busy.Add(change)
		g.scheduler.busy.Add(change)
	}
}
