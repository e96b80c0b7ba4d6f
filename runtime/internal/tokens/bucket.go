package tokens

import (
	"context"
	"net/url"
	"time"

	"github.com/meshlite/meshlite/tool"
)

// A Bucket is one payer's allowance of calls under a rate, kept in the store. It holds Count calls
// when it is full, and refills evenly in Period.
//
// Its record has one window, which ends when the bucket is full again. So a full bucket needs no
// record, and [Ledger.Sweep] deletes it like any other.
type Bucket struct {
	Payer tool.Identity
	// Rate tells the payer's buckets apart.
	Rate   string
	Count  int
	Period time.Duration
}

func (b Bucket) key() string { return recordKey(b.Payer) + "/" + url.PathEscape(b.Rate) }

// interval is the time in which the bucket gains one call.
func (b Bucket) interval() time.Duration { return max(b.Period/time.Duration(b.Count), 1) }

// Draw takes calls out of a bucket: as many as want asks for, given how many it holds, and no more
// than those. wait is how long it is then until the bucket holds a call, or zero if it does.
func (l *Ledger) Draw(ctx context.Context, b Bucket, want func(held int) int) (drawn int, wait time.Duration, err error) {
	interval := b.interval()
	err = l.update(ctx, b.key(), func(r record, now time.Time) bool {
		untilFull := max(r[b.Period].End.Sub(now), 0)
		held := int(max(b.Period-untilFull, 0) / interval)
		drawn = min(want(held), held)
		untilFull += time.Duration(drawn) * interval
		wait = max(untilFull+interval-b.Period, 0)
		r[b.Period] = window{End: now.Add(untilFull)}
		return drawn > 0
	})
	if err != nil {
		return 0, 0, err
	}
	return drawn, wait, nil
}

// PutBack returns calls that were drawn and not used.
func (l *Ledger) PutBack(ctx context.Context, b Bucket, calls int) error {
	return l.update(ctx, b.key(), func(r record, _ time.Time) bool {
		w, found := r[b.Period]
		r[b.Period] = window{End: w.End.Add(-time.Duration(calls) * b.interval())}
		return found
	})
}
