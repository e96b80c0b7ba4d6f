package access

import (
	"fmt"
	"maps"
	"strconv"
	"strings"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/meshlite/meshlite/tool"
)

// maxBuckets bounds the identities that one rule is limiting at a time.
const maxBuckets = 100_000

// A rateLimit is a token bucket for each identity that a rule covers.
type rateLimit struct {
	text   string
	count  int
	period time.Duration

	buckets map[tool.Identity]*rate.Limiter
	swept   time.Time
}

func parseRate(text string) (*rateLimit, error) {
	if text == "" {
		return nil, nil
	}
	number, unit, _ := strings.Cut(strings.ReplaceAll(text, " ", ""), "/")
	count, err := strconv.Atoi(number)
	period := map[string]time.Duration{
		"s": time.Second, "sec": time.Second, "second": time.Second,
		"m": time.Minute, "min": time.Minute, "minute": time.Minute,
		"h": time.Hour, "hour": time.Hour, "d": 24 * time.Hour, "day": 24 * time.Hour,
	}[unit]
	if err != nil || count <= 0 || period == 0 {
		return nil, fmt.Errorf(`the rate %q is not like "100/s", "20/m", "500/h" or "9000/d"`, text)
	}
	return &rateLimit{text: text, count: count, period: period, buckets: map[tool.Identity]*rate.Limiter{}}, nil
}

// A meter counts calls against rate limits. Its lock guards the buckets of them all.
type meter struct {
	mu     sync.Mutex
	latest time.Time
}

// take counts a call against all of the limits or against none, and names the longest wait.
func (m *meter) take(limits []*rateLimit, id tool.Identity, now time.Time) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	// Calls arrive out of order, and a bucket whose clock went back would earn the same time twice.
	if now.Before(m.latest) {
		now = m.latest
	}
	m.latest = now
	var refusal *tool.Error
	for _, l := range limits {
		if err := l.check(id, now); err != nil && (refusal == nil || err.RetryAfter > refusal.RetryAfter) {
			refusal = err
		}
	}
	if refusal != nil {
		return refusal
	}
	for _, l := range limits {
		l.buckets[id].ReserveN(now, 1)
	}
	return nil
}

// check returns nil if the identity has a bucket, and that has room for a call.
func (l *rateLimit) check(id tool.Identity, now time.Time) *tool.Error {
	if now.Sub(l.swept) > time.Minute {
		// A full bucket is the same as none.
		maps.DeleteFunc(l.buckets, func(_ tool.Identity, b *rate.Limiter) bool { return b.TokensAt(now) >= float64(l.count) })
		l.swept = now
	}
	bucket := l.buckets[id]
	if bucket == nil {
		if len(l.buckets) >= maxBuckets {
			return tool.Errorf(tool.Overloaded, tool.NotRun, "more than %d identities are being rate-limited", maxBuckets)
		}
		bucket = rate.NewLimiter(rate.Limit(float64(l.count)/l.period.Seconds()), l.count)
		l.buckets[id] = bucket
	}
	wait := time.Duration((1 - bucket.TokensAt(now)) * float64(l.period) / float64(l.count))
	if wait <= 0 {
		return nil
	}
	err := tool.Errorf(tool.Overloaded, tool.NotRun, "%s is over its rate limit of %s", id, l.text)
	err.RetryAfter = wait
	return err
}
