package credentials

// This file keeps what the server has listed for each identity. The source publishes the union, by
// which calls are routed, and the dispatcher shows each caller only its own part. An identity whose
// lists are not known is shown the common tools: those that every known identity was given.

import (
	"bytes"
	"cmp"
	"encoding/json"
	"maps"
	"math"
	"reflect"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/meshlite/meshlite/internal/rawjson"
	"github.com/meshlite/meshlite/internal/redact"
	"github.com/meshlite/meshlite/runtime/internal/pins"
	"github.com/meshlite/meshlite/runtime/internal/supervise"
	"github.com/meshlite/meshlite/runtime/internal/wire"
	"github.com/meshlite/meshlite/tool"
)

// variesNote marks remembered tools from which something was left out, because identities differed.
// It is kept with them, since those identities may not be known after a restart.
const variesNote = "identities are given different tools"

type itemKey struct {
	kind tool.Kind
	name string
}

// An index is a catalogue, with its definitions by name. It never changes.
type index struct {
	*tool.Catalogue
	definitions map[itemKey]json.RawMessage
}

func newIndex(catalogue *tool.Catalogue) *index {
	x := &index{Catalogue: catalogue, definitions: map[itemKey]json.RawMessage{}}
	for _, kind := range wire.Kinds() {
		for _, item := range slices.Backward(*catalogue.List(kind)) { // Of two with one name, the first counts.
			x.definitions[itemKey{kind, item.Name}] = item.JSON
		}
	}
	return x
}

// ownLists are what the server has listed for one identity.
type ownLists struct {
	*index
	from *connection
	// personal says that no other identity may be shown the tools, since they are a tenant's, or the
	// server said so or repeated a secret in them.
	personal bool
}

// A listState is what each caller is shown at one moment. It never changes.
type listState struct {
	own    map[Owner]ownLists
	common *index
	// byTenant has the distinct indexes in own.
	byTenant map[string][]*index
}

func newListState(own map[Owner]ownLists, common *index) *listState {
	state := &listState{own: own, common: common, byTenant: map[string][]*index{}}
	for owner, lists := range own {
		if known := state.byTenant[owner.Tenant]; !slices.Contains(known, lists.index) {
			state.byTenant[owner.Tenant] = append(known, lists.index)
		}
	}
	return state
}

// A listSet holds the lists of a source's identities.
type listSet struct {
	state atomic.Pointer[listState]
	known atomic.Pointer[knownTools] // nil while nothing is known

	// mu orders the changes, and guards the fields below.
	mu      sync.Mutex
	publish func(*tool.Catalogue) // nil while the source is not running
	// published is the last union.
	published *index
	// remembered has the common tools, and outlasts the identities that they came from.
	remembered *tool.Catalogue
	memory     supervise.Memory // may be nil
}

func (l *listSet) init() {
	l.remembered = &tool.Catalogue{}
	l.state.Store(&listState{common: newIndex(l.remembered)})
}

// Remember gives a source that has not been run its last common tools, or nil, and where to keep the next.
func (s *Source) Remember(last *tool.Catalogue, memory supervise.Memory) {
	s.lists.remembered = cmp.Or(last, s.lists.remembered)
	s.lists.memory = memory
	s.lists.knowRemembered()
}

// Definition returns an item's definition as the caller has it, or nil if the caller lacks the item.
func (s *Source) Definition(caller *tool.Caller, kind tool.Kind, name string) json.RawMessage {
	return s.lists.of(s.ownerOf(caller)).definitions[itemKey{kind, name}]
}

// OffersToTenant reports whether any of a tenant's identities has an item.
func (s *Source) OffersToTenant(tenant string, kind tool.Kind, name string) bool {
	state := s.lists.state.Load()
	hasIt := func(x *index) bool { return x.definitions[itemKey{kind, name}] != nil }
	return hasIt(state.common) || slices.ContainsFunc(state.byTenant[tenant], hasIt)
}

// Variants returns the distinct definitions that identities have of a tool, without their secrets.
func (s *Source) Variants(name string) (variants [][]byte) {
	for _, lists := range s.lists.state.Load().own {
		definition := lists.definitions[itemKey{tool.Tools, name}]
		if definition != nil {
			variants = append(variants, []byte(redact.New(lists.from.server.Secrets()).Redact(string(definition))))
		}
	}
	slices.SortFunc(variants, bytes.Compare)
	return slices.CompactFunc(variants, bytes.Equal)
}

// Instructions returns what the server has told the caller.
func (s *Source) Instructions(caller *tool.Caller) string {
	return s.lists.of(s.ownerOf(caller)).Instructions
}

func (l *listSet) of(owner Owner) *index {
	state := l.state.Load()
	return cmp.Or(state.own[owner].index, state.common)
}

func (l *listSet) has(owner Owner) bool { return l.state.Load().own[owner].index != nil }

func (l *listSet) open(publish func(*tool.Catalogue)) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.publish = publish
	l.installLocked(map[Owner]ownLists{}, nil)
}

func (l *listSet) close() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.publish = nil
	l.state.Store(&listState{common: l.state.Load().common})
}

// set takes a catalogue that a connection has published.
func (l *listSet) set(conn *connection, catalogue *tool.Catalogue) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.publish == nil || conn.retired.Load() {
		return
	}
	// A server could get past a pin with a tool of that name.
	catalogue = new(*catalogue)
	catalogue.Tools = slices.DeleteFunc(slices.Clone(catalogue.Tools), func(item tool.Item) bool { return item.Name == LoginTool })
	personal := conn.owner.Tenant != "" || catalogue.Private || repeatsSecret(catalogue, conn.server.Secrets(), conn.source.Secrets())
	// Lists are compared by their bytes, and each identity's child may write its keys in another order.
	for i, item := range catalogue.Tools {
		catalogue.Tools[i].JSON = pins.Respell(item.JSON, l.published.definitions[itemKey{tool.Tools, item.Name}])
	}
	own := maps.Clone(l.state.Load().own)
	lists := ownLists{from: conn, personal: personal}
	// Most identities are given the same lists, and then share one copy.
	for _, other := range own {
		if reflect.DeepEqual(other.Catalogue, catalogue) {
			lists.index = other.index
			break
		}
	}
	if lists.index == nil {
		lists.index = newIndex(catalogue)
	}
	if own[conn.owner] != lists {
		own[conn.owner] = lists
		l.installLocked(own, &lists)
	}
}

// repeatsSecret reports whether a catalogue's tools hold a secret that is not one of the shared ones.
func repeatsSecret(catalogue *tool.Catalogue, secrets, shared []string) bool {
	redactor := redact.New(slices.DeleteFunc(slices.Clone(secrets), func(text string) bool { return slices.Contains(shared, text) }))
	return slices.ContainsFunc(catalogue.Tools, func(item tool.Item) bool {
		return redactor.Redact(string(item.JSON)) != string(item.JSON)
	})
}

// remove drops the lists that came from a connection.
func (l *listSet) remove(conn *connection) {
	l.mu.Lock()
	defer l.mu.Unlock()
	state := l.state.Load()
	if l.publish == nil || state.own[conn.owner].from != conn {
		return
	}
	own := maps.Clone(state.own)
	delete(own, conn.owner)
	l.state.Store(newListState(own, state.common))
	l.installLocked(own, nil)
}

// installLocked makes these the lists of the identities, and publishes their union. Unless it is nil,
// fresh is the one of them that the server has just given.
func (l *listSet) installLocked(own map[Owner]ownLists, fresh *ownLists) {
	var all, public []*index
	identities := 0 // whose lists are in public
	for _, lists := range slices.SortedFunc(maps.Values(own), compareLists) {
		if !slices.Contains(all, lists.index) {
			all = append(all, lists.index)
		}
		if !lists.personal {
			identities++
		}
		if !lists.personal && !slices.Contains(public, lists.index) {
			public = append(public, lists.index)
		}
	}
	if identities > 0 {
		l.rememberLocked(public, identities)
	}
	shown := *l.remembered
	if len(shown.Tools) == 0 {
		shown.Tools = []tool.Item{{Name: LoginTool, JSON: json.RawMessage(loginToolDefinition)}}
	}
	common := newIndex(&shown)
	merged := union(slices.Insert(all, 0, common))
	if fresh != nil {
		l.learnLocked(fresh.from.owner, fresh.index, merged)
	}
	l.published = newIndex(merged)
	// No caller may have an item while the published definition is still that of another caller.
	// The second publication wakes the listeners, whose lists have changed only then.
	l.publish(merged)
	l.state.Store(newListState(own, common))
	l.publish(merged)
}

// compareLists puts the shorter lists first, so that a union which is over the limit on items loses
// those of whoever has the most.
func compareLists(a, b ownLists) int {
	if bySize := len(a.definitions) - len(b.definitions); bySize != 0 {
		return bySize
	}
	return cmp.Or(cmp.Compare(a.from.owner.Tenant, b.from.owner.Tenant), cmp.Compare(a.from.owner.Identity, b.from.owner.Identity))
}

// rememberLocked keeps the tools that are common to the distinct lists of some identities. Once
// identities have differed, one alone adds nothing, since what it adds may be its own.
func (l *listSet) rememberLocked(lists []*index, identities int) {
	varied := slices.Contains(l.remembered.Notes, variesNote)
	if varied && identities == 1 {
		lists = append(lists, newIndex(l.remembered))
	}
	common := commonTools(lists)
	agreed := newIndex(common).definitions
	isLeftOut := func(item tool.Item) bool { return !bytes.Equal(item.JSON, agreed[itemKey{tool.Tools, item.Name}]) }
	hasMore := func(x *index) bool { return slices.ContainsFunc(x.Tools, isLeftOut) }
	if varied || len(lists) > 1 && slices.ContainsFunc(lists, hasMore) {
		common.Notes = []string{variesNote}
	}
	if l.memory != nil && !reflect.DeepEqual(common, l.remembered) {
		l.memory.Save(common)
	}
	l.remembered = common
}

// commonTools returns a catalogue of the tools that all of the indexes have. Prompts, resources and
// instructions are left out, since they are often a user's own.
func commonTools(all []*index) *tool.Catalogue {
	merged := union(all)
	common := &tool.Catalogue{Completes: merged.Completes, Subscribes: merged.Subscribes, Reads: merged.Reads}
	for _, item := range merged.Tools {
		lacksIt := func(x *index) bool { return x.definitions[itemKey{tool.Tools, item.Name}] == nil }
		if !slices.ContainsFunc(all, lacksIt) {
			common.Tools = append(common.Tools, item)
		}
	}
	return common
}

// union returns a catalogue with every item of the indexes, each with what its definitions agree on.
func union(all []*index) *tool.Catalogue {
	merged := &tool.Catalogue{Private: true}
	positions := map[itemKey]int{}
	for _, x := range all {
		merged.Completes = merged.Completes || x.Completes
		merged.Subscribes = merged.Subscribes || x.Subscribes
		merged.Reads = merged.Reads || x.Reads
		for _, kind := range wire.Kinds() {
			list := merged.List(kind)
			for _, item := range *x.List(kind) {
				key := itemKey{kind, item.Name}
				if i, listed := positions[key]; listed {
					(*list)[i].JSON = agreedDefinition(key, (*list)[i].JSON, x.definitions[key])
				} else {
					positions[key] = len(*list)
					*list = append(*list, item)
				}
			}
		}
	}
	return merged
}

// agreedDefinition returns the members that two definitions have alike, and the least that MCP
// requires in the place of those that they do not.
func agreedDefinition(key itemKey, a, b json.RawMessage) json.RawMessage {
	if bytes.Equal(a, b) {
		return a
	}
	var agreed rawjson.Object
	_ = rawjson.Members(a, math.MaxInt, func(member string, value []byte) { // Each item is an object with a name.
		switch {
		case bytes.Equal(value, rawjson.Get(b, member)):
			agreed.Add(member, value)
		case member == "inputSchema":
			agreed.Add(member, []byte(`{"type":"object"}`))
		case member == "name" || member == wire.ListOf(key.kind).Key:
			agreed.AddString(member, key.name)
		}
	})
	return agreed.Bytes()
}
