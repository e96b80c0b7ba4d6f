package runtime

import (
	"encoding/json"
	"strings"
	"sync"

	"github.com/meshlite/meshlite/runtime/internal/dispatch"
	"github.com/meshlite/meshlite/tool"
)

// maxDigests bounds the digests that are remembered between two changes.
const maxDigests = 4096

// A fullView shows an MCP client everything that it may use.
type fullView struct {
	*dispatch.Dispatcher

	// Digests are cached until the next change closes validUntil. Every listening client wants
	// them after each change, and most want the same ones.
	mu         sync.Mutex
	validUntil <-chan struct{}
	digests    map[digestKey]uint64
}

type digestKey struct {
	identity tool.Identity
	groups   string
	kind     tool.Kind
}

func newFullView(d *dispatch.Dispatcher) *fullView { return &fullView{Dispatcher: d} }

// Definitions returns one of the caller's lists.
func (v *fullView) Definitions(caller *tool.Caller, kind tool.Kind) []json.RawMessage {
	return v.definitionsOf(caller, v.List(caller, kind), dispatch.ShowsViews(caller))
}

// definitionsOf returns the list that has these listings. Only a host that shows views gets the
// tools that are meant for them, since any other would offer those to its model.
func (v *fullView) definitionsOf(caller *tool.Caller, listings []*dispatch.Listing, showsViews bool) []json.RawMessage {
	definitions := make([]json.RawMessage, 0, len(listings))
	for _, listing := range listings {
		if showsViews || !listing.HiddenFromModel() {
			definitions = append(definitions, listing.ClientJSON())
		}
	}
	if showsViews {
		definitions = append(definitions, v.OwnNameDefinitions(caller, listings)...)
	}
	return definitions
}

// Tool returns the definition of one of the caller's tools, or nil.
func (v *fullView) Tool(caller *tool.Caller, name string) json.RawMessage {
	if listing := v.Find(caller, tool.Tools, name); listing != nil {
		return listing.JSON()
	}
	if listing := v.FindByOwnName(caller, name); listing != nil {
		return listing.JSON()
	}
	return nil
}

// Digest returns a number that changes when one of the caller's lists does.
func (v *fullView) Digest(caller *tool.Caller, kind tool.Kind) uint64 {
	v.mu.Lock()
	defer v.mu.Unlock()
	if changed := v.Changed(); changed != v.validUntil || len(v.digests) >= maxDigests {
		v.validUntil = changed
		v.digests = map[digestKey]uint64{}
	}
	key := digestKey{caller.Identity, strings.Join(caller.Groups, "\x00"), kind}
	if _, known := v.digests[key]; !known {
		v.digests[key] = v.Dispatcher.Digest(caller, kind)
	}
	return v.digests[key]
}
