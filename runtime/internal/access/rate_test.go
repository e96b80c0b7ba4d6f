package access

import (
	"testing"
	"time"
)

func TestCallsOutOfOrderDoNotRefillABucket(t *testing.T) {
	limit, err := parseRate("10/s")
	if err != nil {
		t.Fatal(err)
	}
	var m meter
	now, admitted := time.Now(), 0
	for i := range 100 {
		if m.take([]*rateLimit{limit}, "user:a", now.Add(time.Duration(1-i%2)*time.Second)) == nil {
			admitted++
		}
	}
	if admitted != 10 {
		t.Errorf("%d calls were admitted, want 10", admitted)
	}
}
