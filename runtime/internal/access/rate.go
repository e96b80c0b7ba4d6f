package access

import (
	"context"
	"crypto/sha256"
	"fmt"
	"maps"
	"strconv"
	"strings"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/meshlite/meshlite/runtime/internal/tokens"
	"github.com/meshlite/meshlite/tool"
)

const (
	// maxBuckets bounds the identities that one rule is limiting at a time.
	maxBuckets = 100_000
	// bucketSweepInterval is how often the buckets that have refilled are dropped.
	bucketSweepInterval = time.Minute
)

var rateUnits = map[string]time.Duration{
	"s": time.Second, "sec": time.Second, "second": time.Second,
	"m": time.Minute, "min": time.Minute, "minute": time.Minute,
	"h": time.Hour, "hour": time.Hour,
	"d": 24 * time.Hour, "day": 24 * time.Hour,
}

// A Rate allows count calls in each period, by a token bucket for each payer.
type Rate struct {
	text   string // as it was configured
	name   string // of its buckets in the store
	count  int
	period time.Duration

	// These are guarded by rateLimiter.mu, and unused if the buckets are in the store.
	buckets map[tool.Identity]*rate.Limiter
	sweptAt time.Time
}

// ParseRate parses a rate such as "100/s". It returns nil for an empty text. The scope says what
// the rate is for: in the store, rates of the same scope, count and period have the same buckets.
func ParseRate(text, scope string) (*Rate, error) {
	if text == "" {
		return nil, nil
	}
	count, period, ok := parseCountPerPeriod(text)
	if !ok {
		return nil, fmt.Errorf(`the rate %q is not like "100/s", "20/m", "500/h" or "9000/d"`, text)
	}
	name := fmt.Sprintf("%d-%.0fs-%.8x", count, period.Seconds(), sha256.Sum256([]byte(scope)))
	return &Rate{text: text, name: name, count: count, period: period, buckets: map[tool.Identity]*rate.Limiter{}}, nil
}

// An Allowance is one payer's bucket under a rate.
type Allowance struct {
	Rate  *Rate
	Payer tool.Identity
}

func (a Allowance) refusal(wait time.Duration) *tool.Error {
	err := tool.Errorf(tool.Overloaded, tool.NotRun, "%s is over its rate limit of %s", a.Payer, a.Rate.text)
	err.RetryAfter = wait
	return err
}

func tooManyBucketsError() *tool.Error {
	return tool.Errorf(tool.Overloaded, tool.NotRun, "more than %d identities are being rate-limited", maxBuckets)
}

// parseTokenLimit parses a budget such as "1000000/d". It returns nil for an empty text.
func parseTokenLimit(text string) (*tokens.Limit, error) {
	if text == "" {
		return nil, nil
	}
	count, period, ok := parseCountPerPeriod(text)
	if !ok {
		return nil, fmt.Errorf(`the budget of tokens %q is not like "20000/m", "100000/h" or "1000000/d"`, text)
	}
	return &tokens.Limit{Text: text, Count: int64(count), Period: period}, nil
}

func parseCountPerPeriod(text string) (count int, period time.Duration, ok bool) {
	number, unit, _ := strings.Cut(strings.ReplaceAll(text, " ", ""), "/")
	count, err := strconv.Atoi(number)
	period = rateUnits[unit]
	return count, period, err == nil && count > 0 && period != 0
}

// A rateLimiter counts calls against rates. Its one lock guards the buckets of them all.
type rateLimiter struct {
	// ledger has the buckets of long rates. If it is nil, they are in memory like the others.
	ledger *tokens.Ledger

	mu     sync.Mutex
	latest time.Time // the latest time that advanceLocked has been given
	leases map[tokens.Bucket]*lease
}

// take counts a call against all of the allowances or against none. Its error is that of the one
// with the longest wait.
func (r *rateLimiter) take(ctx context.Context, allowances []Allowance, now time.Time) error {
	for {
		pending, err := r.tryTake(allowances, now)
		if pending == nil {
			return err
		}
		if err := pending.wait(ctx); err != nil {
			return err
		}
	}
}

// tryTake is take, unless it returns a draw from the store to wait for first.
func (r *rateLimiter) tryTake(allowances []Allowance, now time.Time) (*draw, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	now = r.advanceLocked(now)

	var refusal *tool.Error
	emptyLease := -1
	for i, allowance := range allowances {
		var err *tool.Error
		mustDraw := false
		if r.isStored(allowance.Rate) {
			err, mustDraw = r.checkLeaseLocked(allowance, now)
		} else {
			err = allowance.Rate.checkLocked(allowance.Payer, now)
		}
		if mustDraw {
			emptyLease = i
		}
		if err != nil && (refusal == nil || err.RetryAfter > refusal.RetryAfter) {
			refusal = err
		}
	}
	if refusal != nil {
		return nil, refusal
	}
	if emptyLease >= 0 {
		return r.joinDrawLocked(allowances[emptyLease].bucket()), nil
	}
	for _, allowance := range allowances {
		if r.isStored(allowance.Rate) {
			r.leases[allowance.bucket()].calls--
		} else {
			allowance.Rate.buckets[allowance.Payer].ReserveN(now, 1)
		}
	}
	return nil, nil
}

// advanceLocked returns now, or the latest time so far if that is later. Calls arrive out of order,
// and a bucket whose clock went back would refill twice for the same time.
func (r *rateLimiter) advanceLocked(now time.Time) time.Time {
	if now.After(r.latest) {
		r.latest = now
	}
	return r.latest
}

// checkLocked gives the identity a bucket if it has none, and returns nil if that has room for a call.
func (l *Rate) checkLocked(identity tool.Identity, now time.Time) *tool.Error {
	if now.Sub(l.sweptAt) > bucketSweepInterval {
		// A full bucket is the same as none.
		maps.DeleteFunc(l.buckets, func(_ tool.Identity, bucket *rate.Limiter) bool {
			return bucket.TokensAt(now) >= float64(l.count)
		})
		l.sweptAt = now
	}
	bucket := l.buckets[identity]
	if bucket == nil {
		if len(l.buckets) >= maxBuckets {
			return tooManyBucketsError()
		}
		perSecond := float64(l.count) / l.period.Seconds()
		bucket = rate.NewLimiter(rate.Limit(perSecond), l.count)
		l.buckets[identity] = bucket
	}
	missingTokens := 1 - bucket.TokensAt(now)
	wait := time.Duration(missingTokens * float64(l.period) / float64(l.count))
	if wait <= 0 {
		return nil
	}
	return Allowance{Rate: l, Payer: identity}.refusal(wait)
}
