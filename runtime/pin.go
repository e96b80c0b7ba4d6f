package runtime

import (
	"context"
	"encoding/json"
	"slices"

	"github.com/meshlite/meshlite/runtime/internal/dispatch"
	"github.com/meshlite/meshlite/runtime/internal/pins"
	"github.com/meshlite/meshlite/tool"
)

// A HeldTool is a tool of a pinned source that has changed or is new. Nobody can list, find or call
// it until it is approved. All that it says comes from the source, and so is not to be trusted.
type HeldTool struct {
	Source string `json:"source"`
	// Name is the source's own for the tool, whatever an override calls it.
	Name string `json:"name"`
	// Renamed is the name that an override gives it, if any.
	Renamed string `json:"renamed,omitempty"`
	// New says that no tool of this name has been approved.
	New bool `json:"new,omitempty"`
	// Definition is what the source now offers, and Digest names what that means.
	Definition json.RawMessage `json:"definition,omitempty"`
	Digest     string          `json:"digest"`
	// Changes lead from the approved definition to this one. A new tool has one, with all of it.
	//
	// With callers' own credentials, Definition lacks each part in which identities differ. Changes then
	// has each new value that one was given there, although no caller will be shown it.
	Changes []DefinitionChange `json:"changes,omitempty"`
}

// A DefinitionChange is one part in which two definitions of a tool differ.
type DefinitionChange struct {
	// Path has the keys that lead to the part. It is empty for the whole definition.
	Path []string `json:"path,omitempty"`
	// Old is nil for a part that was added, and New for one that was removed.
	Old json.RawMessage `json:"old,omitempty"`
	New json.RawMessage `json:"new,omitempty"`
}

// HeldTools returns the tools that a pinned source holds back, or with "" those of every source.
// It does not wait for a source that is starting.
func (n *Node) HeldTools(ctx context.Context, source string) ([]HeldTool, error) {
	sources := n.dispatch.Pinned()
	if source != "" {
		pinned, err := n.pinnedSource(source)
		if err != nil {
			return nil, err
		}
		sources = []dispatch.PinnedSource{pinned}
	}
	held := []HeldTool{}
	for _, pinned := range sources {
		for _, item := range pinned.Held {
			approved, known, err := pinned.Pin.Approved(ctx, item.Name)
			if err != nil {
				return nil, err
			}
			entry := HeldTool{Source: pinned.Name, Name: item.Name, New: !known, Definition: item.JSON, Digest: pins.Digest(item.JSON)}
			entry.Renamed = pinned.Overrides[item.Name].Name
			for _, change := range pins.CompareVariants(approved, item.JSON, pinned.Variants(item.Name)) {
				entry.Changes = append(entry.Changes, DefinitionChange(change))
			}
			held = append(held, entry)
		}
	}
	return held, nil
}

func (n *Node) pinnedSource(name string) (dispatch.PinnedSource, error) {
	for _, pinned := range n.dispatch.Pinned() {
		if pinned.Name == name {
			return pinned, nil
		}
	}
	local, found := n.dispatch.Serving(name)
	switch {
	case !found:
		return dispatch.PinnedSource{}, tool.Errorf(tool.NotFound, tool.NotRun, "this node has no source named %q", name)
	case local.Settings.Disabled:
		return dispatch.PinnedSource{}, tool.Errorf(tool.Invalid, tool.NotRun, "the source %q is disabled", name)
	default:
		return dispatch.PinnedSource{}, tool.Errorf(tool.Invalid, tool.NotRun, `the source %q is not pinned: its entry needs "pin": true`, name)
	}
}

// Approve lets held tools be used, on every replica. It reads only the Source, Name and Digest of
// each, and so approves just what [Node.HeldTools] gave. If a source now offers something else,
// the error's code is [tool.Conflict] and nothing is approved.
func (n *Node) Approve(ctx context.Context, tools ...HeldTool) error {
	pinOf := map[string]*pins.Pin{}
	itemsOf := map[string][]tool.Item{}
	for _, shown := range tools {
		pinned, err := n.pinnedSource(shown.Source)
		if err != nil {
			return err
		}
		i := slices.IndexFunc(pinned.Held, func(item tool.Item) bool { return item.Name == shown.Name })
		if i < 0 || pins.Digest(pinned.Held[i].JSON) != shown.Digest {
			const message = "the tool %.100q of %q is no longer held as it was shown, so nothing was approved: look at it again"
			return tool.Errorf(tool.Conflict, tool.NotRun, message, shown.Name, shown.Source)
		}
		pinOf[shown.Source] = pinned.Pin
		itemsOf[shown.Source] = append(itemsOf[shown.Source], pinned.Held[i])
	}
	for source, items := range sorted(itemsOf) {
		if err := pinOf[source].Approve(ctx, items); err != nil {
			return err
		}
		for _, item := range items {
			detail := describeParts("digest", pins.Digest(item.JSON))
			n.recordEvent(Event{Kind: eventToolApproved, Subject: tool.Address("", source, item.Name), Caller: tool.Program, Detail: detail})
		}
		n.flushEvents(ctx)
	}
	return nil
}

// sourceEventRecorder returns a function that records one kind of event about a source.
func (n *Node) sourceEventRecorder(kind string) func(source, detail string) {
	return func(source, detail string) { n.recordEvent(Event{Kind: kind, Subject: source, Detail: detail}) }
}

// HeldTools is [Node.HeldTools] for the tenant's own plugins.
func (t *Tenant) HeldTools(ctx context.Context, source string) ([]HeldTool, error) {
	return inTenant(ctx, t, func(n *Node) ([]HeldTool, error) {
		n.dispatch.AwaitListing(ctx) // The tenant may only just have been loaded.
		return n.HeldTools(ctx, source)
	})
}

// Approve is [Node.Approve] for the tenant's own plugins.
func (t *Tenant) Approve(ctx context.Context, tools ...HeldTool) error {
	return t.do(ctx, func(n *Node) error {
		n.dispatch.AwaitListing(ctx)
		return n.Approve(ctx, tools...)
	})
}
