package tenants_test

import (
	"context"
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/meshlite/meshlite/internal/testkit"
	"github.com/meshlite/meshlite/runtime"
	"github.com/meshlite/meshlite/tool"
)

func TestWhatRacesASuspensionFailsAsUnavailable(t *testing.T) {
	t.Parallel()
	start := newReplicas(t)
	first, second := start(), start()
	acme := newCustomer(t, first, "acme")
	plugin := agent(t)
	acme.install("agent", plugin)

	ctx, stop := context.WithCancel(t.Context())
	var using sync.WaitGroup
	defer using.Wait()
	defer stop()
	for replica, tenant := range []*runtime.Tenant{acme.Tenant, openCustomer(t, second, "acme").Tenant} {
		uses := map[string]func(round int) error{
			"SetAccess": func(int) error { return tenant.SetAccess(ctx, nil) },
			"CreateToken": func(round int) error {
				_, err := tenant.CreateToken(ctx, fmt.Sprintf("t%d-%d", replica, round), runtime.TokenOptions{})
				return err
			},
			"SetSchedule": func(int) error {
				return tenant.SetSchedule(ctx, "nightly", runtime.Schedule{Call: "agent/plain", Every: time.Hour})
			},
			"Call": func(int) error {
				_, err := tenant.Call(ctx, "agent/plain", script("add|n"))
				return err
			},
			"StartTask": func(int) error {
				_, err := tenant.StartTask(ctx, "agent/run", script("add|m"))
				return err
			},
		}
		for name, use := range uses {
			using.Go(func() {
				for round := 0; ctx.Err() == nil; round++ {
					if err := use(round); tool.CodeOf(err) == tool.NotFound {
						t.Errorf("the tenant exists, and %s on replica %d says: %v", name, replica, err)
						return
					}
					time.Sleep(time.Millisecond)
				}
			})
		}
	}
	for range 20 {
		time.Sleep(30 * time.Millisecond)
		testkit.Must(t, acme.Suspend(t.Context()))
		testkit.Must(t, acme.Resume(t.Context()))
	}
}
