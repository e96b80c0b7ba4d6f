package dispatch

// This file holds back the tools of a pinned source that are not as they were approved, and reports
// the changes to what any local source tells a model. toolfilter.go leaves the held ones out of the catalogue.

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync"

	"github.com/meshlite/meshlite/runtime/internal/access"
	"github.com/meshlite/meshlite/runtime/internal/pins"
	"github.com/meshlite/meshlite/tool"
)

// maxNamesShown bounds the tools that one note or log entry names.
const maxNamesShown = 10

// A PinnedSource is a local source with a pin, and the tools that it holds back at one moment.
type PinnedSource struct {
	Name string
	Pin  *pins.Pin
	// Held has the tools as the source itself defines them.
	Held      []tool.Item
	Overrides map[string]tool.Override

	callers CallerLists // may be nil
}

// Variants returns the definitions that callers have of a tool, if each has lists of its own.
func (s PinnedSource) Variants(name string) [][]byte {
	if s.callers == nil {
		return nil
	}
	return s.callers.Variants(name)
}

// Pinned returns the pinned local sources that are enabled, in the order of their adding.
func (d *Dispatcher) Pinned() (pinned []PinnedSource) {
	for _, source := range d.snapshot().local {
		if source.pin != nil {
			pinned = append(pinned, PinnedSource{
				Name:      source.Source,
				Pin:       source.pin,
				Held:      source.held,
				Overrides: source.Settings.Overrides,
				callers:   source.local.Callers,
			})
		}
	}
	return pinned
}

// catalogueObserverLocked returns the function that sees each of a source's catalogues before any
// caller does. The source must not have its name yet.
func (d *Dispatcher) catalogueObserverLocked(state *sourceState, log *slog.Logger) func(old, published *tool.Catalogue) {
	// last is what the next catalogue is compared with.
	last := state.local.Remembered
	if state.local.Callers != nil {
		last = state.local.Callers.KnownTools()
	}
	if old := d.local[state.local.Name]; old != nil && old.supervisor != nil {
		last = cmp.Or(old.toCompare(old.supervisor.Status().Catalogue), last)
	}
	var lastHeld []tool.Item
	var mu sync.Mutex // guards last and lastHeld
	return func(old, published *tool.Catalogue) {
		if old == published && state.local.Callers != nil {
			return // Such a source publishes each catalogue twice.
		}
		mu.Lock()
		defer mu.Unlock()
		latest := state.toCompare(published)
		// The program's own functions come one by one, and it knows when it changes them.
		if last != nil && latest != nil && state.local.Kind != "go" {
			d.reportChanges(log, &state.local, last, latest)
		}
		last = cmp.Or(latest, last)
		if state.pin == nil {
			return
		}
		tools, _ := state.splitBuiltin(published.Tools[:min(len(published.Tools), d.cfg.Limits.SourceTools)])
		state.pin.See(tools)
		_, held := state.pin.Approvals().Split(withoutExcluded(tools, &state.local.Settings, state.local.Name))
		// A source publishes again at each start and for each new caller, which alone is no news.
		if change := pins.CompareLists(lastHeld, held); len(change.Added)+len(change.Changed) > 0 {
			log.Warn("tools are held until they are approved", "tools", listNames(namesOf(held)))
			if d.cfg.ToolsHeld != nil {
				d.cfg.ToolsHeld(state.local.Name, listNames(namesOf(held)))
			}
		}
		lastHeld = held
	}
}

// toCompare returns the catalogue in which to look for changes. Where callers have their own lists,
// the published tools also come and go with the callers, which is no change of the server's.
func (s *sourceState) toCompare(published *tool.Catalogue) *tool.Catalogue {
	if s.local.Callers != nil {
		return s.local.Callers.KnownTools()
	}
	return published
}

// splitBuiltin sets [LocalSource.Builtin] apart from the tools that came from outside the node.
func (s *sourceState) splitBuiltin(tools []tool.Item) (others, builtin []tool.Item) {
	i := slices.IndexFunc(tools, func(item tool.Item) bool { return item.Name == s.local.Builtin })
	if i < 0 || s.local.Builtin == "" {
		return tools, nil
	}
	return slices.Concat(tools[:i], tools[i+1:]), tools[i : i+1]
}

func (d *Dispatcher) reportChanges(log *slog.Logger, source *LocalSource, older, newer *tool.Catalogue) {
	report := func(to func(source, detail string), detail string) {
		if to != nil && detail != "" {
			to(source.Name, detail)
		}
	}
	report(d.cfg.ToolsChanged, logListChange(log, "the definitions of tools have changed", older.Tools, newer.Tools))
	if source.Callers != nil {
		return // Its prompts and instructions are each caller's own, and come and go with the callers.
	}
	report(d.cfg.PromptsChanged, logListChange(log, "the definitions of prompts have changed", older.Prompts, newer.Prompts))
	if older.Instructions != newer.Instructions {
		// The text is left out, since some servers put their settings in it.
		detail := fmt.Sprintf("from %d bytes to %d", len(older.Instructions), len(newer.Instructions))
		log.Info("the instructions have changed", "size", detail)
		report(d.cfg.InstructionsChanged, detail)
	}
}

// logListChange logs how two lists differ, and returns that in words. It returns "" if they do not.
func logListChange(log *slog.Logger, message string, older, newer []tool.Item) string {
	change := pins.CompareLists(older, newer)
	var attributes []any
	var parts []string
	add := func(key string, names []string) {
		if len(names) > 0 {
			attributes = append(attributes, key, listNames(names))
			parts = append(parts, key+" "+listNames(names))
		}
	}
	add("changed", change.Changed)
	add("added", change.Added)
	add("removed", change.Removed)
	if len(attributes) > 0 {
		log.Info(message, attributes...)
	}
	return strings.Join(parts, "; ")
}

func namesOf(tools []tool.Item) (names []string) {
	for _, item := range tools {
		names = append(names, item.Name)
	}
	return names
}

// listNames returns a bounded list of names, which a source chose.
func listNames(names []string) string {
	var shown []string
	for _, name := range names[:min(len(names), maxNamesShown)] {
		shown = append(shown, fmt.Sprintf("%.100q", name))
	}
	if excess := len(names) - maxNamesShown; excess > 0 {
		shown = append(shown, fmt.Sprintf("and %d more", excess))
	}
	return strings.Join(shown, ", ")
}

// heldNotes returns what the operator is told of a source's held tools.
func heldNotes(approvals *pins.Approvals, held []tool.Item) []string {
	switch {
	case len(held) == 0:
		return nil
	case approvals.Err != nil:
		return []string{fmt.Sprintf("all its tools are held, since their approvals cannot be read or written: %v", approvals.Err)}
	default:
		return []string{"held until 'meshlite approve', as changed or new: " + listNames(namesOf(held))}
	}
}

// checkStillApproved refuses a call whose tool has changed since it was looked up. A call can wait
// for a source to start, which then offers something other than its remembered catalogue.
func (s *sourceState) checkStillApproved(lookedUpIn *tool.Catalogue, name string) error {
	published := s.supervisor.Status().Catalogue
	if published == lookedUpIn || name == s.local.Builtin {
		return nil
	}
	i := slices.IndexFunc(published.Tools, func(item tool.Item) bool { return item.Name == name })
	if i < 0 || !s.pin.Approvals().Allows(published.Tools[i]) {
		return tool.Errorf(tool.NotFound, tool.NotRun, "the tool has changed or gone, and is held until it is approved")
	}
	return nil
}

// pinnedHandler returns next, which takes a source's own names, behind checkStillApproved.
func (s *sourceState) pinnedHandler(published *tool.Catalogue, next tool.Handler) tool.Handler {
	return func(ctx context.Context, call *tool.Call) (tool.Result, error) {
		if call.Method != tool.CallTool {
			return next(ctx, call)
		}
		if callers := s.local.Callers; callers != nil {
			// Such a source starts the caller's own server within the call, and only then sees its tools.
			return callers.CallIf(ctx, call, func() error { return s.checkStillApproved(published, call.Name) })
		}
		if err := s.checkStillApproved(published, call.Name); err != nil {
			return tool.Result{}, err
		}
		return next(ctx, call)
	}
}

// heldToolError returns the error for a query that names a held tool which its caller would be
// allowed. Otherwise it returns nil.
func (d *Dispatcher) heldToolError(snap *snapshot, call *tool.Call, q query) error {
	if q.taskMethod || q.kind != tool.Tools {
		return nil
	}
	for _, source := range snap.local {
		if len(source.held) == 0 {
			continue
		}
		name, named := source.namedLocallyBy(q)
		isMeant := func(item tool.Item) bool { return cmp.Or(source.Settings.Overrides[item.Name].Name, item.Name) == name }
		if named && slices.ContainsFunc(source.held, isMeant) && d.rules.Check(&call.Caller, tool.Address("", source.Source, name), source.remote) != access.Deny {
			failure := q.notFound()
			failure.Message += ": it has changed or is new, and is held until the node's operator approves it"
			return failure
		}
	}
	return nil
}
