//go:build outside

package etcd_test

import (
	"context"
	"encoding/json"
	"os"
	"sync/atomic"
	"testing"
	"time"

	"github.com/meshlite/meshlite/internal/storekit"
	"github.com/meshlite/meshlite/internal/testkit"
	"github.com/meshlite/meshlite/runtime"
	"github.com/meshlite/meshlite/test/internal/nodetest"
	"github.com/meshlite/meshlite/tool"
)

func TestATenantGoesOnOnAnotherReplicaAndIsErased(t *testing.T) {
	t.Parallel()
	ctx := t.Context()
	settings := newConfig(startEtcd(t, 1))
	module, err := os.ReadFile(nodetest.Plugin(t, "test/testdata/agent"))
	testkit.Must(t, err)

	first := nodetest.NewWithPlugins(t, runtime.Config{Name: "first", Store: settings})
	acme, err := first.Tenant(ctx, "acme", runtime.TenantOptions{Share: []string{"report/*"}})
	testkit.Must(t, err)
	testkit.Must(t, acme.Install(ctx, "agent", runtime.Plugin{Module: module, Allow: runtime.Allow{State: true, Tools: []string{"**"}}}))
	task, err := acme.StartTask(ctx, "agent/run", json.RawMessage(`{"commands":[["add","n"],["signal","go"],["add","n"]]}`))
	testkit.Must(t, err)
	testkit.Must(t, acme.SetSchedule(ctx, "often", runtime.Schedule{Every: 200 * time.Millisecond, Call: "report/tick"}))

	second := nodetest.NewWithPlugins(t, runtime.Config{Name: "second", Store: settings})
	var ticks atomic.Int32
	nodetest.AddHandler(t, second, "report/tick", func(context.Context, *tool.Call) (tool.Result, error) {
		ticks.Add(1)
		return tool.Text("ticked"), nil
	})
	testkit.Must(t, first.Close())
	testkit.Eventually(t, "the schedule to fire on the second replica", func() bool { return ticks.Load() >= 2 })

	acme, err = second.OpenTenant(ctx, "acme")
	testkit.Must(t, err)
	testkit.Must(t, acme.SignalTask(ctx, task.ID, "go", true))
	task, err = acme.WaitTask(ctx, task.ID)
	testkit.Must(t, err)
	if result, err := task.Reply(); err != nil || result.Text() != "1\ntrue\n2" {
		t.Fatalf("the run gave %s, %v", result.JSON, err)
	}

	testkit.Must(t, acme.Erase(ctx))
	shared := connect(t, settings)
	testkit.Eventually(t, "the tenant's keys to go", func() bool {
		return len(storekit.Content(t, shared, "tenant"))+len(storekit.Content(t, shared, "blob/")) == 0
	})
}
