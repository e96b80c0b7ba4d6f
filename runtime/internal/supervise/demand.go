package supervise

// This file runs a source on demand: from a call, until it has been unused for its idle timeout.

import (
	"context"
	"errors"
	"time"
)

const (
	// listingGrace is how long a source runs that was started only for its catalogue. Some servers
	// add tools just after their first listing.
	listingGrace = 2 * time.Second
	// maxLeases bounds the leases that are told apart. Further ones share the lease with no key.
	maxLeases = 10_000
)

var errIdle = errors.New("it was idle")

// usage is what keeps a source running on demand. Supervisor.mu guards it.
type usage struct {
	holds int
	// leases has the time at which each one ends, by its key.
	leases map[string]time.Time
	// keepUntil is the earliest time at which the source may stop.
	keepUntil time.Time
	timer     *time.Timer
}

// busyUntil returns when the source may stop, if it has no holds. It drops the leases that have ended.
func (u *usage) busyUntil(now time.Time) time.Time {
	until := u.keepUntil
	for key, end := range u.leases {
		if end.Before(now) {
			delete(u.leases, key)
		} else if end.After(until) {
			until = end
		}
	}
	return until
}

func (s *Supervisor) onDemand() bool { return s.opts.IdleTimeout > 0 }

// Hold keeps a source that runs on demand from stopping until Release. While it is held,
// [Supervisor.Await] starts it.
func (s *Supervisor) Hold() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.usage.holds++
}

// Release ends one Hold. The idle timeout counts from the last.
func (s *Supervisor) Release() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.usage.holds--
	if s.usage.holds == 0 {
		s.usage.keepUntil = time.Now().Add(s.opts.IdleTimeout)
		s.checkIdleAfterLocked(s.opts.IdleTimeout)
	}
}

// Lease keeps a source running for work that goes on between calls, until EndLease or for at most
// the duration. The leases end if the source exits. The caller must hold the source.
func (s *Supervisor) Lease(key string, duration time.Duration) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.usage.leases == nil {
		s.usage.leases = map[string]time.Time{}
	}
	now := time.Now()
	if len(s.usage.leases) >= maxLeases {
		s.usage.busyUntil(now)
	}
	if len(s.usage.leases) >= maxLeases {
		key = ""
	}
	if end := now.Add(duration); end.After(s.usage.leases[key]) {
		s.usage.leases[key] = end
	}
}

// EndLease ends the lease with a key, if there is one. The caller must hold the source.
func (s *Supervisor) EndLease(key string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.usage.leases, key)
}

// wake starts an idle source. It reports false if nobody holds the source, which then stays idle.
func (s *Supervisor) wake() bool {
	s.mu.Lock()
	held := s.usage.holds > 0
	s.mu.Unlock()
	if held {
		s.update(func(status *Status) {
			if status.State == Idle {
				status.State = Starting
			}
		})
	}
	return held
}

// awaitDemand waits while the source is idle. It reports false once ctx has ended.
func (s *Supervisor) awaitDemand(ctx context.Context) bool {
	for ctx.Err() == nil {
		status := s.Status()
		if status.State != Idle {
			return true
		}
		select {
		case <-status.superseded:
		case <-ctx.Done():
		}
	}
	return false
}

// watchUsageLocked begins the wait for a source that has just become ready to be idle.
func (s *Supervisor) watchUsageLocked() {
	grace := min(listingGrace, s.opts.IdleTimeout)
	if until := time.Now().Add(grace); until.After(s.usage.keepUntil) {
		s.usage.keepUntil = until
	}
	s.checkIdleAfterLocked(grace)
}

func (s *Supervisor) checkIdleAfterLocked(delay time.Duration) {
	if s.usage.timer == nil {
		s.usage.timer = time.AfterFunc(delay, s.stopIfIdle)
	} else {
		s.usage.timer.Reset(delay)
	}
}

// isUnusedLocked reports whether the source runs and may stop now. If it may stop only later,
// that is when it is checked again.
func (s *Supervisor) isUnusedLocked() bool {
	if s.Status().State != Ready || s.usage.holds > 0 {
		return false
	}
	now := time.Now()
	remaining := s.usage.busyUntil(now).Sub(now)
	if remaining > 0 {
		s.checkIdleAfterLocked(remaining)
	}
	return remaining <= 0
}

// stopIfIdle stops the source if it is unused. It decides under the lock that Hold takes, so a call
// either keeps the source running, or finds it idle and starts it again.
func (s *Supervisor) stopIfIdle() {
	s.updateIf(s.isUnusedLocked, func(status *Status) {
		status.State = Idle
		status.Remembered = true
		s.interrupt(errIdle)
	})
}

// Yield stops a ready source before its idle timeout has passed, unless it is held or leased.
// It reports whether the source is stopping.
func (s *Supervisor) Yield() bool {
	s.mu.Lock()
	keepUntil := s.usage.keepUntil
	s.usage.keepUntil = time.Time{}
	if !s.isUnusedLocked() {
		s.usage.keepUntil = keepUntil
	}
	s.mu.Unlock()
	s.stopIfIdle()
	return s.Status().State == Idle
}

// rest is for a source that has exited. Its leases end, and if it has a catalogue to be listed from,
// its next start waits for a call. ctx has ended if the source was stopped on purpose.
func (s *Supervisor) rest(ctx context.Context) {
	s.update(func(status *Status) {
		s.usage.leases = nil
		if ctx.Err() == nil && status.Catalogue != nil {
			status.State = Idle
			status.Remembered = true
		}
	})
}
