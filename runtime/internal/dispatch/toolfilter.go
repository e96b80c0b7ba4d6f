package dispatch

// This file applies includeTools and excludeTools, then pin, and then overrides. It shapes a local
// source's catalogue before anything else reads it, so listings, search, look-ups and peers need no
// check of their own.

import (
	"cmp"
	"context"
	"fmt"
	"regexp"
	"slices"

	"github.com/meshlite/meshlite/runtime/internal/overrides"
	"github.com/meshlite/meshlite/runtime/internal/pins"
	"github.com/meshlite/meshlite/tool"
)

// A toolFilter shapes a local source's catalogues. Dispatcher.mu guards it.
type toolFilter struct {
	// successor has the settings of a replacement that is still starting, or is nil. What that leaves
	// out is left out already, and its overrides take the place of the source's own.
	successor *tool.Settings

	// The rest is made from published and approvals. It is kept, since a new pointer means a new catalogue.
	published *tool.Catalogue
	approvals *pins.Approvals // nil if the source is not pinned
	offered   *tool.Catalogue
	held      []tool.Item
	overrides overrides.Table
}

// shapeViewLocked sets what a view of a local source offers of a catalogue, which may be nil, and
// puts in front of its handler what the calls need.
func (d *Dispatcher) shapeViewLocked(view *sourceSnapshot, published *tool.Catalogue) {
	filter := &view.filter
	filter.apply(view.sourceState, published, d.cfg.Limits.SourceTools)
	view.Catalogue = filter.offered
	view.held = filter.held
	if callers := view.local.Callers; callers != nil {
		view.callers = shapedLists{CallerLists: callers, settings: cmp.Or(filter.successor, &view.local.Settings), pinned: view.pin != nil}
	}
	if view.pin != nil {
		view.handler = view.pinnedHandler(published, view.handler)
	}
	if len(filter.overrides) == 0 {
		return
	}
	table := filter.overrides
	next := view.handler
	view.handler = func(ctx context.Context, call *tool.Call) (tool.Result, error) {
		if call.Method == tool.CallTool {
			if err := table.Rewrite(call, d.cfg.Limits.Nesting); err != nil {
				return tool.Result{}, err
			}
		}
		return next(ctx, call)
	}
}

// apply brings the filter up to date with a catalogue, which may be nil.
func (f *toolFilter) apply(state *sourceState, published *tool.Catalogue, maxTools int) {
	var approvals *pins.Approvals
	if state.pin != nil {
		approvals = state.pin.Approvals()
	}
	if published == f.published && approvals == f.approvals {
		return
	}
	*f = toolFilter{successor: f.successor, published: published, approvals: approvals, offered: published}
	settings := &state.local.Settings
	latest := cmp.Or(f.successor, settings)
	if published == nil || !filtersTools(settings) && !filtersTools(latest) && approvals == nil && len(latest.Overrides) == 0 {
		return
	}

	name := state.local.Name
	tools := withoutExcluded(withoutExcluded(published.Tools, settings, name), latest, name)
	if approvals != nil {
		servers, builtin := state.splitBuiltin(tools)
		tools, f.held = approvals.Split(servers)
		tools = slices.Concat(tools, builtin)
		f.held = f.held[:min(len(f.held), maxTools)]
	}
	var overrideNotes []string
	f.offered = new(*published)
	f.offered.Tools, f.overrides, overrideNotes = overrides.Apply(latest.Overrides, tools)
	f.offered.Notes = slices.Concat(
		heldNotes(approvals, f.held),
		published.Notes,
		unmatchedPatterns("includeTools", settings.IncludeTools, name, published.Tools),
		unmatchedPatterns("excludeTools", settings.ExcludeTools, name, published.Tools),
		overrides.Unmatched(latest.Overrides, published.Tools),
		overrideNotes,
	)
}

// WithdrawTools shapes the source that still has a replacement's name by the replacement's settings.
func (p *PendingSource) WithdrawTools() {
	d := p.dispatcher
	d.update(func() {
		if serving := d.local[p.state.local.Name]; serving != nil {
			serving.filter = toolFilter{successor: &p.state.local.Settings}
		}
	})
}

func withoutExcluded(tools []tool.Item, settings *tool.Settings, source string) []tool.Item {
	if !filtersTools(settings) {
		return tools
	}
	return slices.DeleteFunc(slices.Clone(tools), func(item tool.Item) bool { return leavesOut(settings, source, item.Name) })
}

func filtersTools(settings *tool.Settings) bool {
	return settings.IncludeTools != nil || len(settings.ExcludeTools) > 0
}

func leavesOut(settings *tool.Settings, source, name string) bool {
	if settings.IncludeTools != nil && !anyPatternNames(settings.IncludeTools, source, name) {
		return true
	}
	return anyPatternNames(settings.ExcludeTools, source, name)
}

// notInClientNames matches the characters of a tool's name that clients replace with "_".
var notInClientNames = regexp.MustCompile(`[^\w-]`)

// anyPatternNames reports whether a pattern matches a tool's name or address. The name may also
// be spelled as clients show it, since their files name tools in that way.
func anyPatternNames(patterns []string, source, name string) bool {
	address := tool.Address("", source, name)
	spellings := []string{name, address, address[len(source)+len("/"):], notInClientNames.ReplaceAllString(name, "_")}
	return slices.ContainsFunc(patterns, func(pattern string) bool {
		return slices.ContainsFunc(spellings, func(spelling string) bool { return tool.Match(pattern, spelling) })
	})
}

// unmatchedPatterns returns a note for each pattern that matches no tool, since it may be mistyped.
func unmatchedPatterns(key string, patterns []string, source string, tools []tool.Item) (notes []string) {
	for _, pattern := range patterns {
		matches := func(item tool.Item) bool { return anyPatternNames([]string{pattern}, source, item.Name) }
		if !slices.ContainsFunc(tools, matches) {
			notes = append(notes, fmt.Sprintf("%.100q in %s matches no tool", pattern, key))
		}
	}
	return notes
}

// ownName returns a source's own name for the tool that callers know by name.
func ownName(settings *tool.Settings, name string) string {
	for own, override := range settings.Overrides {
		if override.Name == name {
			return own
		}
	}
	return name
}
