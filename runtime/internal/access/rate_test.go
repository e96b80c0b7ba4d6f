package access

import (
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/meshlite/meshlite/tool"
)

func TestARefusedCallUsesNoAllowance(t *testing.T) {
	daily := Rule{Who: []string{"*"}, Rate: "3/d"}
	perSecond := Rule{Who: []string{"user:*"}, Rate: "1/s"}
	for _, rules := range [][]Rule{{daily, perSecond}, {perSecond, daily}} {
		engine := New(func() {})
		now := time.Now()
		caller := &tool.Caller{Identity: "user:a"}
		if err := engine.SetRules(rules); err != nil {
			t.Fatal(err)
		}
		var refusal *tool.Error
		for second := range 3 {
			for attempt := range 10 {
				err := engine.CountCall(t.Context(), caller, now.Add(time.Duration(second)*time.Second))
				refused := errors.As(err, &refusal)
				if wantRefused := attempt > 0; refused != wantRefused {
					t.Fatalf("with %v, attempt %d in second %d gave %v", rules, attempt, second, err)
				}
			}
		}
		if refusal.RetryAfter < time.Hour || !strings.Contains(refusal.Message, "3/d") {
			t.Errorf("over both limits, the caller is told %q and to wait %v", refusal.Message, refusal.RetryAfter)
		}
	}
}

func TestRateIsPerIdentityAndSurvivesReloading(t *testing.T) {
	engine := New(func() {})
	now := time.Now()
	rules := []Rule{{Who: []string{"user:*"}, Rate: "2/m"}}
	for i, step := range []struct {
		who      tool.Identity
		after    time.Duration
		admitted bool
	}{
		{who: "user:a", admitted: true},
		{who: "user:a", admitted: true},
		{who: "user:a", admitted: false},
		{who: "user:b", admitted: true},
		{who: "user:a", after: 31 * time.Second, admitted: true},
	} {
		if err := engine.SetRules(rules); err != nil {
			t.Fatal(err)
		}
		err := engine.CountCall(t.Context(), &tool.Caller{Identity: step.who}, now.Add(step.after))
		if admitted := err == nil; admitted != step.admitted {
			t.Errorf("call %d, %+v: got %v", i, step, err)
		}
	}
}

func TestCallsOutOfOrderDoNotRefillABucket(t *testing.T) {
	limit, err := ParseRate("10/s", "")
	if err != nil {
		t.Fatal(err)
	}
	var limiter rateLimiter
	now := time.Now()
	laterThenEarlier := []time.Time{now.Add(time.Second), now}
	admitted := 0
	for i := range 100 {
		if err := limiter.take(t.Context(), []Allowance{{Rate: limit, Payer: "user:a"}}, laterThenEarlier[i%2]); err == nil {
			admitted++
		}
	}
	if admitted != 10 {
		t.Errorf("%d calls were admitted, want 10", admitted)
	}
}
