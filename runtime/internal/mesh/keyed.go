package mesh

import (
	"context"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/meshlite/meshlite/tool"
)

// The methods of the requests that only replicas send.
const (
	methodKeyed      tool.Method = "meshlite/keyed"
	methodClearCache tool.Method = "meshlite/clearCache"
)

// clearCacheTimeout bounds the wait for replicas to empty a cache.
const clearCacheTimeout = 5 * time.Second

// A KeyedHandler serves a call that a replica has sent with [Mesh.CallKeyed]. The call is as that
// replica's plugin got it, and digest names the module that the plugin runs there.
type KeyedHandler func(ctx context.Context, digest string, call *tool.Call) (tool.Result, error)

// KeyHomes returns the names of the other replicas that take keyed calls, and are linked and not
// leaving. The caller may change the slice.
func (m *Mesh) KeyHomes() []string {
	m.mu.Lock()
	defer m.mu.Unlock()
	var names []string
	for _, replica := range m.replicas {
		p := m.peers[replica.Name]
		if replica.TakesKeyed && p != nil && p.config.replica && p.live {
			names = append(names, replica.Name)
		}
	}
	return names
}

// CallKeyed has a replica serve a tool call on its plugin call.Route.Source, as the call's own
// caller, if that plugin runs the module with this digest.
func (m *Mesh) CallKeyed(ctx context.Context, replica, digest string, call *tool.Call) (tool.Result, error) {
	request := *call
	request.Method = methodKeyed
	request.Rest = encodeKeyed(digest, call)
	return m.callReplica(ctx, replica, &request)
}

// ClearCaches has each of [Mesh.KeyHomes] empty the cache of a plugin.
func (m *Mesh) ClearCaches(ctx context.Context, plugin string) error {
	ctx, cancel := context.WithTimeout(ctx, clearCacheTimeout)
	defer cancel()
	var requests errgroup.Group
	for _, replica := range m.KeyHomes() {
		requests.Go(func() error {
			_, err := m.callReplica(ctx, replica, &tool.Call{Method: methodClearCache, Route: tool.Route{Source: plugin}})
			return err
		})
	}
	return requests.Wait()
}

func (m *Mesh) callReplica(ctx context.Context, replica string, request *tool.Call) (tool.Result, error) {
	m.mu.Lock()
	p := m.peers[replica]
	isReplica := p != nil && p.config.replica
	m.mu.Unlock()
	if !isReplica {
		return tool.Result{}, tool.Errorf(tool.Unavailable, tool.NotRun, "%s is no longer a replica", replica)
	}
	return p.muxPeer.Call(ctx, request)
}

// onReplicaCall serves a request of CallKeyed or ClearCaches. A replica is believed about who its
// caller is, since it could in any case write to the store that has the tokens and the state.
func (p *peer) onReplicaCall(ctx context.Context, call *tool.Call) (tool.Result, error) {
	m := p.mesh
	m.mu.Lock()
	isReplica := p.config.replica
	m.mu.Unlock()
	if !isReplica {
		return tool.Result{}, errDenied("only a replica may send %s", call.Method)
	}
	if call.Method == methodClearCache {
		m.cfg.ClearCache(call.Route.Source)
		return tool.Result{JSON: []byte("{}")}, nil
	}
	digest, err := decodeKeyed(call)
	if err != nil {
		return tool.Result{}, tool.Errorf(tool.Protocol, tool.NotRun, "a keyed call is malformed: %w", err)
	}
	return m.cfg.ServeKeyed(ctx, digest, call)
}

// encodeKeyed returns the parts of a call that a link would otherwise drop or replace.
func encodeKeyed(digest string, call *tool.Call) []byte {
	var w fieldWriter
	w.text(digest)
	w.text(string(call.Caller.Identity))
	w.text(call.Caller.Origin)
	w.text(call.Caller.Client)
	w.number(len(call.Caller.Groups))
	for _, group := range call.Caller.Groups {
		w.text(group)
	}
	w.text(call.Route.Address)
	w.number(call.Route.Hops)
	w.bytes(call.Rest)
	if call.Caller.Tenant != "" {
		w.text(call.Caller.Tenant)
	}
	return w
}

// decodeKeyed turns a request of CallKeyed back into the call that it was made from.
func decodeKeyed(call *tool.Call) (digest string, err error) {
	r := fieldReader{rest: call.Rest}
	digest = r.text()
	call.Method = tool.CallTool
	call.Caller.Identity = tool.Identity(r.text())
	call.Caller.Origin = r.text()
	call.Caller.Client = r.text()
	for count := r.number(); count > 0 && r.err == nil; count-- {
		call.Caller.Groups = append(call.Caller.Groups, r.text())
	}
	call.Route.Address = r.text()
	call.Route.Hops = r.number()
	call.Rest = r.bytes()
	if len(call.Rest) == 0 {
		call.Rest = nil
	}
	if len(r.rest) > 0 {
		call.Caller.Tenant = r.text()
	}
	return digest, r.err
}
