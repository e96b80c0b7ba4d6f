package access

// This file keeps the buckets of long rates in the store. A node draws a lease of several calls
// from a bucket before it admits any of them. So most calls touch only memory, and neither a crash
// nor another replica can get more than the rate. A crash loses what was left of the lease.

import (
	"context"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/meshlite/meshlite/internal/backoff"
	"github.com/meshlite/meshlite/runtime/internal/tokens"
	"github.com/meshlite/meshlite/tool"
)

const (
	// shortestStoredPeriod is the period from which a rate's buckets are in the store.
	shortestStoredPeriod = time.Hour
	// A lease is 1/leaseShare of what its bucket holds, so leases shrink to single calls as that
	// empties, and little is stranded on one replica while another refuses.
	leaseShare = 50
	// leaseIdleTime is how long a lease may go unused before it is put back.
	leaseIdleTime = time.Minute
	// emptyRecheckInterval is how often a refused payer has the store read, to which another
	// replica may have put calls back.
	emptyRecheckInterval = time.Second
	// maxPutBacks is how many leases are put back at once, which lets their writes share a sync.
	maxPutBacks = 32
	// putBackTimeout bounds the putting back of leases when the node closes.
	putBackTimeout = 5 * time.Second
)

// A lease is the calls that this node has drawn from one stored bucket. rateLimiter.mu guards it.
type lease struct {
	calls  int
	usedAt time.Time
	// emptyUntil is when the bucket has a call again, as the store said at readAt.
	emptyUntil, readAt time.Time
	draw               *draw // nil unless one is under way
}

// A draw is one request to the store, for which any number of calls wait.
type draw struct {
	waiters int // guarded by rateLimiter.mu
	done    chan struct{}
	err     error
}

// UseLedger has rates by the hour or day kept in a ledger's store. Call it before the first call
// is counted, and then run [Engine.TendLeases].
func (e *Engine) UseLedger(ledger *tokens.Ledger) {
	e.limiter.ledger = ledger
	e.limiter.leases = map[tokens.Bucket]*lease{}
}

func (a Allowance) bucket() tokens.Bucket {
	return tokens.Bucket{Payer: a.Payer, Rate: a.Rate.name, Count: a.Rate.count, Period: a.Rate.period}
}

func (r *rateLimiter) isStored(rate *Rate) bool {
	return r.ledger != nil && rate.period >= shortestStoredPeriod
}

// checkLeaseLocked returns why a stored allowance refuses a call, or else whether its lease is
// empty, so that only the store can tell.
func (r *rateLimiter) checkLeaseLocked(a Allowance, now time.Time) (refusal *tool.Error, mustDraw bool) {
	bucket := a.bucket()
	l := r.leases[bucket]
	if l == nil {
		if len(r.leases) >= maxBuckets {
			return tooManyBucketsError(), false
		}
		l = &lease{}
		r.leases[bucket] = l
	}
	l.usedAt = now
	switch {
	case l.calls > 0:
		return nil, false
	case now.Before(l.emptyUntil) && now.Sub(l.readAt) < emptyRecheckInterval:
		return a.refusal(l.emptyUntil.Sub(now)), false
	default:
		return nil, true
	}
}

// joinDrawLocked returns the draw that refills a lease, and starts it if none is under way. It has a
// goroutine of its own, so that each call that waits for it can leave at its own deadline.
func (r *rateLimiter) joinDrawLocked(bucket tokens.Bucket) *draw {
	l := r.leases[bucket]
	if l.draw == nil {
		l.draw = &draw{done: make(chan struct{})}
		go r.refill(bucket, l, l.draw)
	}
	l.draw.waiters++
	return l.draw
}

func (r *rateLimiter) refill(bucket tokens.Bucket, l *lease, d *draw) {
	defer close(d.done)
	drawn, wait, err := r.ledger.Draw(context.Background(), bucket, func(held int) int {
		r.mu.Lock()
		defer r.mu.Unlock()
		return max(held/leaseShare, d.waiters)
	})
	r.mu.Lock()
	defer r.mu.Unlock()
	now := r.advanceLocked(time.Now())
	l.calls += drawn
	l.readAt = now
	l.emptyUntil = now.Add(wait)
	l.draw = nil
	d.err = err
}

func (d *draw) wait(ctx context.Context) error {
	select {
	case <-d.done:
		if d.err != nil {
			return tool.Errorf(tool.Unavailable, tool.NotRun, "cannot check the rate limit: %w", d.err)
		}
		return nil
	case <-ctx.Done():
		failure := tool.Interrupted(ctx, tool.NotRun)
		failure.Message += ", while the call waited for the store to check its rate limit"
		return failure
	}
}

// TendLeases puts back the calls that this node has drawn and does not use, until ctx ends, and then
// all that are left. It gives any error to failed. Those calls then count as used.
func (e *Engine) TendLeases(ctx context.Context, failed func(error)) {
	for backoff.Sleep(ctx, leaseIdleTime/2) {
		if err := e.limiter.putBack(ctx, leaseIdleTime); err != nil {
			failed(err)
		}
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), putBackTimeout)
	defer cancel()
	if err := e.limiter.putBack(ctx, 0); err != nil {
		failed(err)
	}
}

// putBack ends the leases that have been unused for idle. It stops at the first error.
func (r *rateLimiter) putBack(ctx context.Context, idle time.Duration) error {
	writes, ctx := errgroup.WithContext(ctx)
	writes.SetLimit(maxPutBacks)
	for bucket, calls := range r.endLeases(idle) {
		writes.Go(func() error {
			if ctx.Err() != nil {
				return ctx.Err()
			}
			return r.ledger.PutBack(ctx, bucket, calls)
		})
	}
	return writes.Wait()
}

// endLeases forgets the leases that have been unused for idle, and returns the calls left in them.
func (r *rateLimiter) endLeases(idle time.Duration) map[tokens.Bucket]int {
	r.mu.Lock()
	defer r.mu.Unlock()
	now := r.advanceLocked(time.Now())
	unused := map[tokens.Bucket]int{}
	for bucket, l := range r.leases {
		if l.draw != nil || now.Sub(l.usedAt) < idle {
			continue
		}
		delete(r.leases, bucket)
		if l.calls > 0 {
			unused[bucket] = l.calls
		}
	}
	return unused
}
