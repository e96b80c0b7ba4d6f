package mesh

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/meshlite/meshlite/tool"
)

func TestAWaitingCallTakesNoRouteThatItWasNotMeantFor(t *testing.T) {
	for name, m := range map[string]member{
		"trusted": {identity: bob.identity, Joined: true},
		"private": {identity: bob.identity, Via: "mallory"},
	} {
		t.Run(name, func(t *testing.T) {
			host := start(t, alice)
			must(t, host.amend(t.Context(), func() error {
				return update(t.Context(), host.cfg.Shared, func(tx *change) error { return enrol(tx, m, time.Now()) })
			}, nil))
			link, _, err := knock(t, host, bob, `{"versions":[1],"name":"bob"}`)
			must(t, err)
			kit := offering(item("who", ""))
			announce(link, "bob", routeAlong(kit, bob, alice))
			awaitState(t, host, "bob", Linked)
			link.Close()
			awaitState(t, host, "bob", Waiting)

			host.mu.Lock()
			handler := host.remote("bob", "kit", host.installed["bob"]).Handler
			host.mu.Unlock()

			relay := sneakIn(t, host, mallory)
			announce(relay, "bob", routeAlong(kit, bob, mallory, alice))
			announce(relay, "mallory", routeAlong(nil, mallory, alice))
			awaitState(t, host, "mallory", Linked)
			if m.Via != "" {
				must(t, host.Remove(t.Context(), "bob"))
			}
			_, err = handler(t.Context(), &tool.Call{Method: tool.CallTool, Name: "who", Route: tool.Route{Node: "bob", Source: "kit"}})
			expectError(t, err, tool.Unavailable, "no longer "+name)
		})
	}
}

func TestAReplacedLinkIsGivenAsTheReasonForWaiting(t *testing.T) {
	host := start(t, alice)
	announce(sneakIn(t, host, bob), "bob", routeAlong(nil, bob, alice))
	awaitState(t, host, "bob", Linked)
	_, _, err := knock(t, host, bob, fmt.Sprintf(recordedHello, "bob"))
	must(t, err)
	awaitState(t, host, "bob", Waiting)
	if got := host.peer("bob").LastError; !strings.Contains(got, "announced nothing") {
		t.Errorf("the reason is %q", got)
	}
}

func TestAPeersToolsAreNeverUnknownAsItComesBack(t *testing.T) {
	host := start(t, alice)
	sources := offering(item("who", ""))
	for i := range 500 { // so that the change takes a while
		sources[fmt.Sprint("kit", i)] = sources["kit"]
	}
	link := sneakIn(t, host, bob)
	announce(link, "bob", routeAlong(sources, bob, alice))
	awaitState(t, host, "bob", Linked)

	ctx, cancel := context.WithCancel(t.Context())
	var caller sync.WaitGroup
	defer caller.Wait()
	defer cancel()
	caller.Go(func() {
		for ctx.Err() == nil {
			// A call from a peer is not tried again.
			call := tool.Call{Method: tool.CallTool, Name: "bob/kit/who", Caller: tool.Caller{Identity: tool.Program}, Route: tool.Route{Hops: 1}}
			_, err := host.cfg.Dispatcher.Call(ctx, &call)
			if tool.CodeOf(err) == tool.NotFound && !strings.Contains(err.Error(), "serves nothing") {
				t.Errorf("got %v", err)
				return
			}
		}
	})
	for range 8 {
		must(t, link.Send(record(func(d *differ) { d.emit(recordLeave) })[0]))
		awaitState(t, host, "bob", Down)
		var err error
		link, _, err = knock(t, host, bob, fmt.Sprintf(recordedHello, "bob"))
		must(t, err)
		announce(link, "bob", routeAlong(sources, bob, alice))
		awaitState(t, host, "bob", Linked)
	}
}
