package plugins_test

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/meshlite/meshlite/internal/testkit"
	"github.com/meshlite/meshlite/plugins"
	"github.com/meshlite/meshlite/tool"
)

// callingModule returns a module whose tool calls the tool a/b.
func callingModule(pages byte) []byte {
	return tinyModule{
		pages:   pages,
		data:    "\x03\x00\x00\x00a/b",
		imports: [2]string{"meshlite_v1", "tools_call"},
		tool:    slices.Concat(i32Const(dataOffset), i32Const(7), callImport, drop, i32Const(0)),
	}.bytes()
}

// A holdingTool keeps each call, and so its caller's instance, until the test ends or frees it.
type holdingTool struct {
	t        *testing.T
	outcomes chan error // nil for a call that has got its instance, and then the call's own error
	free     chan struct{}
	callers  sync.WaitGroup
}

func newHoldingTool(t *testing.T) *holdingTool {
	h := &holdingTool{t: t, outcomes: make(chan error, 100), free: make(chan struct{})}
	t.Cleanup(h.callers.Wait)
	return h
}

func (h *holdingTool) spec(group *plugins.Group, pages byte) plugins.Spec {
	hold := toolFunc(func(ctx context.Context, _ *tool.Call) (tool.Result, error) {
		h.outcomes <- nil
		select {
		case <-h.free:
		case <-ctx.Done():
		}
		return tool.Text(""), nil
	})
	return plugins.Spec{Module: callingModule(pages), Tools: hold, Group: group}
}

func (h *holdingTool) begin(plugin *testPlugin, depth int) {
	h.callers.Go(func() {
		_, err := plugin.Call(h.t.Context(), &tool.Call{Method: tool.CallTool, Name: "run", Route: tool.Route{Depth: depth}})
		if err != nil {
			h.outcomes <- err
		}
	})
}

// call returns nil once a call holds an instance, or else why it got none.
func (h *holdingTool) call(plugin *testPlugin) error {
	h.begin(plugin, 0)
	return testkit.Receive(h.t, "a call to run or to fail", h.outcomes)
}

func TestAGroupsPluginsShareItsInstances(t *testing.T) {
	t.Parallel()
	host := newHost(t, plugins.Options{})
	group := host.NewGroup("acme", nil)
	group.SetLimits(plugins.GroupLimits{Instances: 2})
	held := newHoldingTool(t)
	var members []*testPlugin
	for range 3 {
		members = append(members, start(t, host, held.spec(group, 1)))
	}
	must(t, held.call(members[0]))
	must(t, held.call(members[1]))

	held.begin(members[2], 0)
	testkit.Eventually(t, "the third call to wait", func() bool { return group.WaitingCalls() == 1 })
	held.begin(members[2], 1)
	wantCode(t, testkit.Receive(t, "a nested call to give up", held.outcomes), tool.Overloaded, "quota of 2 instances")
	start(t, host, plugins.Spec{Module: replying(0, "outside").bytes()}).want("outside")

	held.free <- struct{}{}
	must(t, testkit.Receive(t, "the third call to run", held.outcomes))
	if usage := group.Usage(); usage.Instances != 2 || usage.Memory != 128*tool.KiB {
		t.Errorf("the group holds %+v", usage)
	}

	group.SetLimits(plugins.GroupLimits{Instances: 1})
	close(held.free)
	held.callers.Wait()
	if usage := group.Usage(); usage.Instances > 1 {
		t.Errorf("under a lower limit the group holds %+v", usage)
	}
}

func TestAGroupsCallsLeaveAnInstanceForTheirNestedCalls(t *testing.T) {
	t.Parallel()
	host := newHost(t, plugins.Options{})
	group := host.NewGroup("acme", nil)
	group.SetLimits(plugins.GroupLimits{Instances: 3})
	inner := start(t, host, plugins.Spec{Module: replying(0, "inner").bytes(), Group: group})
	callInner := toolFunc(func(ctx context.Context, _ *tool.Call) (tool.Result, error) {
		result, err := inner.Call(ctx, &tool.Call{Method: tool.CallTool, Name: "run", Route: tool.Route{Depth: 1}})
		if err != nil {
			t.Error(err)
		}
		return result, err
	})
	outer := start(t, host, plugins.Spec{Module: callingModule(1), Tools: callInner, Allow: plugins.Allow{Tools: []string{"*"}}, Group: group})
	var callers sync.WaitGroup
	for range 50 {
		callers.Go(func() {
			if _, err := outer.try(); err != nil {
				t.Error(err)
			}
		})
	}
	callers.Wait()
	if usage := group.Usage(); usage.Instances > 3 {
		t.Errorf("the group holds %+v", usage)
	}
}

func TestAGroupHasOneShareOfMemoryAndIsToldNoNames(t *testing.T) {
	t.Parallel()
	const pagesInMiB = 16
	host := newHost(t, plugins.Options{Limits: tool.Limits{PluginTotalMemory: 16 * tool.MiB}})
	held := newHoldingTool(t)
	fill := func(group *plugins.Group) (running int, refusal error) {
		members := []*testPlugin{start(t, host, held.spec(group, pagesInMiB)), start(t, host, held.spec(group, pagesInMiB))}
		for refusal == nil {
			refusal = held.call(members[running%2])
			running++
		}
		return running - 1, refusal
	}

	bounded := host.NewGroup("acme", nil)
	bounded.SetLimits(plugins.GroupLimits{Memory: 4 * tool.MiB})
	running, err := fill(bounded)
	wantCode(t, err, tool.Overloaded, "quota of memory is 4 MiB")
	if running != 4 || bounded.Usage().Memory != 4*tool.MiB {
		t.Errorf("%d calls run, and hold %+v", running, bounded.Usage())
	}

	running, err = fill(host.NewGroup("acme", nil))
	wantCode(t, err, tool.Overloaded, "limits.pluginTotalMemory")
	if running != 9 {
		t.Errorf("a group holds %d of the 12 MiB left, want 9", running)
	}
	_, outsideErr := fill(nil)
	if text := errors.Join(err, outsideErr).Error(); strings.Contains(text, "probe") {
		t.Errorf("a refusal names a plugin: %s", text)
	}
}

func TestAGroupIsStoppedWhenItsProcessorTimeIsSpent(t *testing.T) {
	t.Parallel()
	const allowed = 20 * time.Millisecond
	var spent atomic.Int64
	var enforced atomic.Bool
	host := newHost(t, plugins.Options{})
	group := host.NewGroup("acme", func(used time.Duration) error {
		if time.Duration(spent.Add(int64(used))) < allowed || !enforced.Load() {
			return nil
		}
		return &tool.Error{Code: tool.Overloaded, Message: "no time is left", RetryAfter: time.Hour}
	})
	quick := start(t, host, plugins.Spec{Module: replying(0, "quick").bytes(), Group: group})
	endless := start(t, host, plugins.Spec{Module: tinyModule{tool: spin}.bytes(), Group: group})
	before := spent.Load()
	quick.want("quick")
	if spent.Load() == before {
		t.Error("a short call was not counted")
	}

	spent.Store(0)
	enforced.Store(true)
	_, err := endless.try()
	wantCode(t, err, tool.Overloaded, "no time is left", string(tool.Unknown))
	for _, plugin := range []*testPlugin{quick, endless} {
		_, err = plugin.try()
		wantCode(t, err, tool.Overloaded, "no time is left", string(tool.NotRun))
		if failure, _ := errors.AsType[*tool.Error](err); failure.RetryAfter != time.Hour {
			t.Errorf("the refusal says to wait for %s", failure.RetryAfter)
		}
	}
	if used := time.Duration(spent.Load()); used < allowed {
		t.Errorf("the group has used %s", used)
	}
	enforced.Store(false)
	quick.want("quick")
}

func TestProcessorsAreSharedByGroupAndNotByPlugin(t *testing.T) {
	onTwoProcessors(t)
	host := newHost(t, plugins.Options{})
	worker := tinyModule{
		imports: [2]string{"meshlite_v1", "progress"},
		tool:    slices.Concat(beginLoop, countDown(200_000), i32Const(0), i32Const(0), callImport, drop, repeatLoop),
	}
	const crowdSize = 32
	crowdGroup := host.NewGroup("acme", nil)
	var members []*testPlugin
	for range crowdSize {
		members = append(members, start(t, host, plugins.Spec{Module: worker.bytes(), Group: crowdGroup}))
	}
	var crowd []*progressCounter
	for _, member := range members {
		crowd = append(crowd, member.callUntilTheEnd(1)...)
	}
	testkit.Eventually(t, "each plugin of the crowd to get a turn", func() bool {
		return !slices.ContainsFunc(crowd, func(c *progressCounter) bool { return c.reports.Load() == 0 })
	})
	crowdReports := func() (sum int64) {
		for _, counter := range crowd {
			sum += counter.reports.Load()
		}
		return sum
	}

	lone := start(t, host, plugins.Spec{Module: worker.bytes(), Group: host.NewGroup("acme", nil)}).callUntilTheEnd(1)[0]
	before := crowdReports()
	testkit.Eventually(t, "the lone plugin to do its work", func() bool { return lone.reports.Load() >= 300 })
	if ofCrowd, ofLone := crowdReports()-before, lone.reports.Load(); ofCrowd > ofLone*crowdSize/4 {
		t.Errorf("a group of %d plugins did %d units of work, and a group of one %d", crowdSize, ofCrowd, ofLone)
	}
}

func TestAGroupsUploadsWaitInAQueueOfTheirOwn(t *testing.T) {
	t.Parallel()
	host := newHost(t, plugins.Options{})
	crowded := host.NewGroup("acme", nil)
	unblock := crowded.BlockCompiling()
	const uploads = 8
	started := make(chan error, uploads)
	for i := range uploads {
		go func() {
			_, err := tryStart(t, host, plugins.Spec{Module: replying(0, strconv.Itoa(i)).bytes(), Group: crowded})
			started <- err
		}()
	}
	testkit.Eventually(t, "the uploads to arrive", func() bool { return host.Stats().Compiled == uploads })
	start(t, host, plugins.Spec{Module: replying(0, "neighbour").bytes(), Group: host.NewGroup("acme", nil)}).want("neighbour")
	if len(started) > 0 {
		t.Error("a module was compiled while its group's queue was full")
	}
	unblock()
	for range uploads {
		must(t, testkit.Receive(t, "an upload to start", started))
	}
}
