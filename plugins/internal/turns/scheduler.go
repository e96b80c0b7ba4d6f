// Package turns shares the processors among guests, fairly by team and then by plugin, and lets
// the rest of the program go first.
//
// Go's scheduler gives each goroutine 10 ms in rotation, and looks at the network only when it has
// nothing to run, or every 10 ms. So a few dozen guests that compute would delay every request by
// seconds. Here a guest computes in short slices. Its first is free, so that a short call touches
// no lock. For each later one it needs a turn, of which there are as many as processors.
//
// guest.go follows one guest through its slices, scheduler.go hands out the turns, and poller.go
// lets the rest of the program run between two slices.
package turns

import (
	"cmp"
	"context"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

// A Scheduler hands out turns. It is safe for concurrent use, and its zero value is ready to use.
type Scheduler struct {
	// processors is GOMAXPROCS as of the last request for a turn.
	processors atomic.Int32
	// busy is the sum of the accounts' busy.
	busy   atomic.Int32
	poller poller

	mu      sync.Mutex
	taken   int32
	waiting []*Share // those that have a queue
	// floor is what the account that last got a turn had used. An account that asks for a turn is
	// raised to it, so that it cannot save up time while it is idle.
	floor time.Duration
}

// An account is what competes for the processors: a team, or a share that is in none.
type account struct {
	// busy counts the guests that are past their first slice, and are not paused.
	busy atomic.Int32
	used time.Duration // guarded by the scheduler's lock
}

// A Team is shares that together get as much time as one share outside it. Its guests also
// measure all the time that they compute: see [Guest.TakeComputed]. Its zero value is ready to use.
type Team struct {
	account
	// floor is to the team's shares what the scheduler's is to accounts. The same lock guards it.
	floor time.Duration
}

// A Share is one plugin's account with a [Scheduler]. Its zero value is ready to use.
type Share struct {
	// Team is nil for a share that stands alone. It must not change once the share is in use.
	Team *Team

	own   account
	queue []*Guest // guarded by the scheduler's lock
}

// account returns the account by which the share competes with those outside its team.
func (s *Share) account() *account {
	if s.Team != nil {
		return &s.Team.account
	}
	return &s.own
}

// chargeLocked adds to the time that the share and its team have used.
func (s *Share) chargeLocked(used time.Duration) {
	s.own.used += used
	if s.Team != nil {
		s.Team.used += used
	}
}

// compareUseLocked orders shares by who should get the next turn.
func compareUseLocked(a, b *Share) int {
	if a.Team == b.Team {
		return cmp.Compare(a.own.used, b.own.used)
	}
	return cmp.Compare(a.account().used, b.account().used)
}

// Close releases the scheduler's descriptors. Guests that still run go on taking turns.
func (s *Scheduler) Close() { s.poller.close() }

// saturatedBy reports whether that many guests would occupy every processor.
func (s *Scheduler) saturatedBy(guests int32) bool {
	return guests > 0 && guests >= s.processors.Load()
}

// take charges a guest's share for the time that it has used, gives back its turn if it has one, and
// waits for the next. It reports false if ctx ends first. A guest that keepsPlace goes ahead of
// the others of its share.
func (s *Scheduler) take(ctx context.Context, g *Guest, used time.Duration, keepsPlace bool) bool {
	if g.granted == nil {
		g.granted = make(chan struct{}, 1)
	}
	s.processors.Store(int32(runtime.GOMAXPROCS(0)))
	share := g.share
	s.mu.Lock()
	share.chargeLocked(used)
	share.account().used = max(share.account().used, s.floor)
	if share.Team != nil {
		share.own.used = max(share.own.used, share.Team.floor)
	}
	if g.hasTurn {
		s.taken--
	}
	if len(share.queue) == 0 {
		s.waiting = append(s.waiting, share)
	}
	place := len(share.queue)
	if keepsPlace {
		place = 0
	}
	share.queue = slices.Insert(share.queue, place, g)
	s.grantLocked()
	s.mu.Unlock()

	select {
	case <-g.granted:
		return true
	case <-ctx.Done():
		s.abandonWait(g)
		return false
	}
}

// abandonWait takes a guest out of its queue, or gives back its turn if it has just got one.
func (s *Scheduler) abandonWait(g *Guest) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if index := slices.Index(g.share.queue, g); index >= 0 {
		s.dequeueLocked(g.share, index)
		return
	}
	<-g.granted
	s.taken--
	s.grantLocked()
}

// giveBack returns a turn.
func (s *Scheduler) giveBack() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.taken--
	s.grantLocked()
}

// charge counts time that a guest has used, and that it will bring to no call of take.
func (s *Scheduler) charge(share *Share, used time.Duration) {
	s.mu.Lock()
	defer s.mu.Unlock()
	share.chargeLocked(used)
}

// grantLocked gives each free turn to the waiting share that has used the least.
func (s *Scheduler) grantLocked() {
	for len(s.waiting) > 0 && s.taken < s.processors.Load() {
		share := slices.MinFunc(s.waiting, compareUseLocked)
		s.floor = max(s.floor, share.account().used)
		if team := share.Team; team != nil {
			team.floor = max(team.floor, share.own.used)
		}
		s.taken++
		share.queue[0].granted <- struct{}{}
		s.dequeueLocked(share, 0)
	}
}

func (s *Scheduler) dequeueLocked(share *Share, index int) {
	share.queue = slices.Delete(share.queue, index, index+1)
	if len(share.queue) == 0 {
		s.waiting = slices.DeleteFunc(s.waiting, func(other *Share) bool { return other == share })
	}
}

// Load returns how many guests have a turn, and how many wait for one.
func (s *Scheduler) Load() (taken, waiting int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, share := range s.waiting {
		waiting += len(share.queue)
	}
	return int(s.taken), waiting
}
