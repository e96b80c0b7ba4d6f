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

	mu      sync.Mutex
	buckets map[tool.Identity]*rate.Limiter
	swept   time.Time
	latest  time.Time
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

func (l *rateLimit) take(id tool.Identity, now time.Time) *tool.Error {
	l.mu.Lock()
	defer l.mu.Unlock()
	// Calls arrive out of order, and a bucket whose clock went back would earn the same time twice.
	if now.Before(l.latest) {
		now = l.latest
	}
	l.latest = now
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
	if bucket.AllowN(now, 1) {
		return nil
	}
	err := tool.Errorf(tool.Overloaded, tool.NotRun, "%s is over its rate limit of %s", id, l.text)
	err.RetryAfter = time.Duration((1 - bucket.TokensAt(now)) * float64(l.period) / float64(l.count))
	return err
}
