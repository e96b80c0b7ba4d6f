package mesh

// This file remembers the nodes that this one has had routes to, in its own store too, so that a call
// for one that is down is not taken for a call to an unknown tool. No definitions are kept.

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"maps"
	"reflect"
	"slices"
	"time"

	"github.com/meshlite/meshlite/internal/backoff"
	"github.com/meshlite/meshlite/internal/keyspace"
	"github.com/meshlite/meshlite/runtime/internal/dispatch"
	"github.com/meshlite/meshlite/store"
	"github.com/meshlite/meshlite/tool"
)

const (
	// maxReached bounds the remembered nodes, and maxReachedBytes each one's pools, and its providers.
	maxReached      = 1024
	maxReachedBytes = 16 << 10
	// reachedRetention is how long a node behind a relay is remembered without a route. It may have
	// been removed there, which no message says.
	reachedRetention = 7 * 24 * time.Hour
	// reachedWritePause spaces out the writes while routes keep changing.
	reachedWritePause = time.Second
)

// A reachedNode is what is remembered of a node that has had a route.
type reachedNode struct {
	// Via is the peer that announced the route, which may be the node itself.
	Via       string                    `json:"via"`
	Pools     []dispatch.AbsentPool     `json:"pools,omitempty"`
	Providers []dispatch.AbsentProvider `json:"providers,omitempty"`
	// LostAt is zero while the node has a route.
	LostAt time.Time `json:"lostAt,omitzero"`
}

// AbsentNodes returns the peers, and the nodes that were behind them, of which the dispatcher has
// neither a route nor a tombstone.
func (m *Mesh) AbsentNodes() []dispatch.AbsentNode {
	m.mu.Lock()
	defer m.mu.Unlock()
	reasons := map[string]string{}
	for _, j := range m.joins {
		// A node that has refused this one is not down, and is no peer.
		if name := j.invite.inviter.Name; !j.done && tool.CodeOf(j.err) != tool.Denied {
			reasons[name] = name + " has not been joined yet: " + cmp.Or(errorText(j.err), "it has not answered")
		}
	}
	for name, reached := range m.reached {
		if m.isRememberedLocked(name, reached) {
			reasons[name] = m.whyGoneLocked(name, reached)
		}
	}
	for name, p := range m.peers {
		if p.live {
			delete(reasons, name)
		} else {
			reasons[name] = p.whyDownLocked()
		}
	}
	var absent []dispatch.AbsentNode
	for _, name := range slices.Sorted(maps.Keys(reasons)) {
		if m.installed[name] == nil {
			reached := m.reached[name]
			absent = append(absent, dispatch.AbsentNode{Name: name, Reason: reasons[name], Pools: reached.Pools, Providers: reached.Providers})
		}
	}
	return absent
}

func (m *Mesh) isRememberedLocked(name string, reached reachedNode) bool {
	return m.peers[reached.Via] != nil && !m.hasExpiredLocked(name, reached)
}

// whyGoneLocked says why there is no route to a remembered node that was behind a relay.
func (m *Mesh) whyGoneLocked(name string, reached reachedNode) string {
	via := m.peers[reached.Via]
	if via.live {
		return name + " is down or out of reach: " + via.Name + " has no route to it"
	}
	return name + " is out of reach: " + via.whyDownLocked()
}

func (p *peer) whyDownLocked() string {
	return p.Name + " is down: " + cmp.Or(errorText(p.lastErr), "it has had no link to this node since this node started")
}

func (m *Mesh) hasExpiredLocked(name string, reached reachedNode) bool {
	return m.peers[name] == nil && !reached.LostAt.IsZero() && time.Since(reached.LostAt) > reachedRetention
}

// noteReachedLocked remembers a node's route. Replicas come and go, and are not remembered.
func (m *Mesh) noteReachedLocked(name string, installed *installedRoute) {
	old, known := m.reached[name]
	if p := m.peers[name]; p != nil && p.config.replica || !known && !m.makeRoomLocked() {
		return
	}
	reached := reachedNode{Via: installed.from.Name, Providers: providersOf(installed)}
	if installed.trusted {
		reached.Pools = poolsOf(installed.route)
	}
	if !reflect.DeepEqual(old, reached) {
		m.reached[name] = reached
		m.saveReachedSoon()
	}
}

// makeRoomLocked reports whether another node can be remembered. At the bound, it forgets the
// one that has been lost for longest.
func (m *Mesh) makeRoomLocked() bool {
	if len(m.reached) < maxReached {
		return true
	}
	oldest := ""
	for name, reached := range m.reached {
		if !reached.LostAt.IsZero() && (oldest == "" || reached.LostAt.Before(m.reached[oldest].LostAt)) {
			oldest = name
		}
	}
	delete(m.reached, oldest)
	return oldest != ""
}

// poolsOf returns a route's pooled sources, as many as fit in maxReachedBytes.
func poolsOf(r *route) (pools []dispatch.AbsentPool) {
	size := 0
	for _, name := range slices.Sorted(maps.Keys(r.sources)) {
		source := r.sources[name]
		if !source.settings.Pool {
			continue
		}
		pool := dispatch.AbsentPool{Source: name, Prefix: *cmp.Or(source.settings.Prefix, &name)}
		size += len(pool.Source) + len(pool.Prefix)
		if pool.Prefix == "" {
			for _, item := range source.catalogue.Tools {
				pool.Tools = append(pool.Tools, item.Name)
				size += len(item.Name) + len(`"",`)
			}
		}
		if size > maxReachedBytes {
			break
		}
		pools = append(pools, pool)
	}
	return pools
}

// providersOf returns a route's sources that have resources, as many as fit in maxReachedBytes.
func providersOf(installed *installedRoute) (providers []dispatch.AbsentProvider) {
	size := 0
	for _, name := range slices.Sorted(maps.Keys(installed.sources)) {
		source := installed.sources[name]
		schemes := dispatch.SchemesOf(source.catalogue)
		if len(schemes) == 0 && !source.catalogue.Reads {
			continue
		}
		size += len(name)
		for _, scheme := range schemes {
			size += len(scheme) + len(`"",`)
		}
		if size > maxReachedBytes {
			break
		}
		providers = append(providers, dispatch.AbsentProvider{Source: name, Pooled: installed.trusted && source.settings.Pool, Schemes: schemes})
	}
	return providers
}

// noteLostLocked records that a node has lost its route.
func (m *Mesh) noteLostLocked(name string, at time.Time) {
	if reached, known := m.reached[name]; known {
		reached.LostAt = at
		m.reached[name] = reached
		m.saveReachedSoon()
	}
}

// forgetReachedLocked forgets a node that has been removed, and those behind it. It reports whether
// there were any.
func (m *Mesh) forgetReachedLocked(removed string) bool {
	before := len(m.reached)
	maps.DeleteFunc(m.reached, func(name string, reached reachedNode) bool {
		return name == removed || reached.Via == removed
	})
	m.saveReachedSoon()
	return len(m.reached) < before
}

func (m *Mesh) saveReachedSoon() {
	select {
	case m.reachedChanged <- struct{}{}:
	default:
	}
}

// startReached reads what was remembered, and keeps the store up to date until the mesh closes.
// A record that cannot be read or written costs only the memory.
func (m *Mesh) startReached() {
	m.reachedChanged = make(chan struct{}, 1)
	entry, err := m.cfg.Local.Get(m.ctx, keyspace.ReachedKey)
	if err != nil || json.Unmarshal(entry.Value, &m.reached) != nil || m.reached == nil {
		m.reached = map[string]reachedNode{}
	}
	for name, reached := range m.reached {
		if reached.LostAt.IsZero() {
			reached.LostAt = time.Now()
			m.reached[name] = reached
		}
	}
	m.running.Go(func() {
		saved := entry.Value
		for m.ctx.Err() == nil {
			select {
			case <-m.reachedChanged:
				saved = m.saveReached(saved)
				backoff.Sleep(m.ctx, reachedWritePause)
			case <-m.ctx.Done():
			}
		}
		m.saveReached(saved)
	})
}

// saveReached writes the record unless it is the one that was saved, and returns the one in the store.
func (m *Mesh) saveReached(saved []byte) []byte {
	m.mu.Lock()
	maps.DeleteFunc(m.reached, m.hasExpiredLocked)
	isEmpty := len(m.reached) == 0
	put := putJSON(keyspace.ReachedKey, m.reached)
	m.mu.Unlock()
	if bytes.Equal(put.Value, saved) || isEmpty && saved == nil {
		return saved
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(m.ctx), handshakeTimeout)
	defer cancel()
	if _, err := m.cfg.Local.Apply(ctx, store.Batch{Put: []store.Put{put}}); err != nil {
		m.cfg.Log.Warn("cannot remember which nodes were within reach", "error", err)
		return saved
	}
	return put.Value
}
