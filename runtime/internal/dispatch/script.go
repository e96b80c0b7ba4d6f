package dispatch

import (
	"context"

	"github.com/meshlite/meshlite/runtime/internal/access"
	"github.com/meshlite/meshlite/tool"
)

// newScriptSource returns the source of the one tool that the node serves itself, which runs scripts.
// It is in no list and has no supervisor, and only [access.ScriptAddress] leads to it.
func (d *Dispatcher) newScriptSource(handler tool.Handler) *sourceSnapshot {
	// A script gets all of its caller's headers, and each source that it calls gets those that it would have.
	settings := tool.Settings{ForwardHeaders: []string{"*", "authorization", "proxy-authorization", "cookie"}}
	source := &sourceSnapshot{
		Offer:       Offer{Node: d.cfg.Node, Source: access.ScriptSource, Settings: settings, Catalogue: &tool.Catalogue{}, Ready: true},
		sourceState: &sourceState{},
		trusted:     true,
		handler:     handler,
	}
	d.indexLocked(source, nil) // Nothing else has the dispatcher yet.
	return source
}

// AwaitTool waits as a call would for a source that is starting, and that may have the call's tool.
func (d *Dispatcher) AwaitTool(ctx context.Context, call *tool.Call) {
	q := query{itemKey: itemKey{tool.Tools, call.Name}}
	if _, found := d.snapshot().lookup(q); found {
		return
	}
	active := newActiveCall(ctx)
	active.query = q
	defer active.cancel(context.Canceled, nil)
	_, _ = d.resolve(active, call) // The call itself reports any failure.
}

func (s *snapshot) scriptTarget() target {
	return target{address: access.ScriptAddress, name: access.ScriptTool, single: [1]*sourceSnapshot{s.scripts}}
}
