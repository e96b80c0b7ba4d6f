package runtime

import (
	"math"
	"math/rand/v2"
	"testing"
	"time"
)

func TestADurationIsWithinASixteenthOfItsBucket(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	durations := []time.Duration{16, 31, 32, 1100 * time.Millisecond, math.MaxInt64}
	for range 1000 {
		durations = append(durations, time.Duration(16+random.Int64()>>(1+random.IntN(62))))
	}
	for _, d := range durations {
		var counts callCounts
		counts.durations.add(d)
		buckets := counts.durationBuckets()
		if len(buckets) != 1 || buckets[0].Time != d || buckets[0].Min > d || d-buckets[0].Min > buckets[0].Min/16 {
			t.Fatalf("%d ns is in %+v", d, buckets)
		}
	}
}
