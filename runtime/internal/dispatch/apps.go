package dispatch

// This file serves MCP Apps. A tool names a view: a page that the client's host shows with the
// tool's result. The page calls its server's tools through the host, by the names that the server
// gave them, and nothing in such a call says which page made it.

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/meshlite/meshlite/internal/rawjson"
	"github.com/meshlite/meshlite/tool"
)

const (
	// viewScheme starts the URI of every view.
	viewScheme = "ui://"
	// appsExtension is the MCP extension by which a client says that it shows views.
	appsExtension = "io.modelcontextprotocol/ui"
)

// flatViewKeys are the members of a tool's "_meta", other than "ui", that hosts find a view by.
var flatViewKeys = []string{"ui/resourceUri", "openai/outputTemplate"}

// An appTool is what a tool's definition says of MCP Apps. The zero value is an ordinary tool.
type appTool struct {
	hasView bool
	// These two come from its visibility.
	hiddenFromModel, hiddenFromViews bool
}

// readAppTool returns what a definition says of MCP Apps, and the URIs of its views.
func readAppTool(definition []byte) (app appTool, views []string) {
	if !bytes.Contains(definition, []byte(`"ui`)) {
		return appTool{}, nil
	}
	meta := rawjson.Get(definition, "_meta")
	ui := rawjson.Get(meta, "ui")
	views = []string{rawjson.GetString(ui, "resourceUri")}
	for _, key := range flatViewKeys {
		views = append(views, rawjson.GetString(meta, key))
	}
	views = slices.DeleteFunc(views, func(uri string) bool { return !strings.HasPrefix(uri, viewScheme) })
	app.hasView = len(views) > 0

	var visibility []string
	err := json.Unmarshal(rawjson.Get(ui, "visibility"), &visibility)
	if err == nil && visibility != nil {
		app.hiddenFromModel = !slices.Contains(visibility, "model")
		app.hiddenFromViews = !slices.Contains(visibility, "app")
	}
	return app, views
}

func (l *Listing) appTool() appTool {
	if l.kind != tool.Tools {
		return appTool{}
	}
	return l.members[0].index().resources.appTools[l.item.Name]
}

// HiddenFromModel reports whether the listing is a tool that only views should call.
func (l *Listing) HiddenFromModel() bool { return l.appTool().hiddenFromModel }

// ShowsViews reports whether a client has declared MCP Apps. Its host then keeps from the model
// the tools that are only for views.
func ShowsViews(caller *tool.Caller) bool {
	return rawjson.Get(rawjson.Get(caller.Capabilities, "extensions"), appsExtension) != nil
}

// routeViews makes each tool's definition name its view by a URI that leads to the tool's source.
func (t *nameTable) routeViews() {
	for _, p := range t.providers {
		for _, listing := range p.viewTools {
			editor := newDefinitionEditor(listing.item.JSON, func(uri string) string { return t.publicURI(p.key, uri) })
			editor.editMeta(rawjson.Get(listing.item.JSON, "_meta"), maxLinkDepth)
			listing.item.JSON = editor.patch.Bytes()
		}
	}
}

// hasApps reports whether the provider has views, or tools that are meant for them.
func (p *provider) hasApps() bool {
	return slices.ContainsFunc(p.members, func(member *sourceSnapshot) bool {
		index := &member.index().resources
		return len(index.appTools) > 0 || index.schemes[schemeOf(viewScheme)]
	})
}

// toolsByOwnName returns the tools that one of caller's views could mean by a name. A tool that
// caller may not use counts if it may open a view of that source, or that view's call would go to
// another source. For the same reason the name is ambiguous if such a source may be withholding it.
func (d *Dispatcher) toolsByOwnName(names *nameTable, caller *tool.Caller, name string) (found []*Listing, ambiguous bool) {
	mayUse := func(listing *Listing) bool { return d.mayUse(caller, listing) }
	// A peer must not be able to stand in for a source that is missing here.
	looksQualified := strings.Contains(name, nameSeparator) || strings.Contains(name, "/")
	for _, p := range names.providers {
		listing := names.listingOf(p.key, tool.Tools, name)
		if listing == nil || !p.hasApps() || looksQualified && !listing.members[0].trusted {
			continue
		}
		if mayUse(listing) || slices.ContainsFunc(p.viewTools, mayUse) {
			found = append(found, listing)
		}
	}
	if len(found) != 1 {
		return found, len(found) > 1
	}
	return found, slices.ContainsFunc(names.providers, func(p *provider) bool {
		return p.mayWithhold(found[0]) && slices.ContainsFunc(p.viewTools, mayUse)
	})
}

// mayWithhold reports whether the provider may be another copy of a tool's server, which has that
// tool and does not offer it. A peer does not say what it leaves out.
func (p *provider) mayWithhold(listing *Listing) bool {
	member := p.members[0]
	if p.key == listing.sourceKey() || !member.remote && !leavesOut(&member.Settings, member.Source, listing.item.Name) {
		return false
	}
	for view := range listing.members[0].index().resources.views {
		if member.index().resources.views[view] {
			return true
		}
	}
	return false
}

// viewNotes tells the operator of the tools that a source's views do not reach by their own names.
// Otherwise the first sign would be a page that fails in a user's host.
func (s *snapshot) viewNotes(source *sourceSnapshot) (notes []string) {
	index := source.index()
	if len(index.resources.views) == 0 {
		return nil
	}
	names := s.names()
	key := sourceKey{s.addressNode(source), source.Source}
	var shared []string
	var example *Listing
	for _, item := range index.catalogue.Tools {
		if index.resources.appTools[item.Name].hiddenFromViews {
			continue
		}
		if listed := names.find(itemKey{tool.Tools, item.Name}); listed != nil {
			if listed.sourceKey() != key && len(notes) < maxChoicesShown {
				notes = append(notes, fmt.Sprintf("a view that calls %.100q reaches %.200q, which is listed under that name; give that source a prefix", item.Name, listed.Address))
			}
			continue
		}
		if other := names.otherAppTool(key, item.Name); other != nil && len(shared) < maxChoicesShown {
			shared = append(shared, item.Name)
			example = cmp.Or(example, other)
		}
	}
	if example == nil {
		return notes
	}
	return append(notes, fmt.Sprintf("its views cannot call %.100q for a client that may also use another app's tools of those names, such as %.200q; "+
		"connect once for each source, with a token that allows only that one", shared, example.Address))
}

// otherAppTool returns the tool of this name in a source with apps other than the given one, or nil.
func (t *nameTable) otherAppTool(key sourceKey, name string) *Listing {
	for _, p := range t.providers {
		if listing := t.listingOf(p.key, tool.Tools, name); listing != nil && p.key != key && p.hasApps() {
			return listing
		}
	}
	return nil
}

// FindByOwnName returns the tool that one of caller's views reaches by its server's own name
// for it, or nil. A name that clients see always means the tool that is listed under it.
func (d *Dispatcher) FindByOwnName(caller *tool.Caller, name string) *Listing {
	return d.findByOwnName(d.snapshot().names(), caller, name)
}

func (d *Dispatcher) findByOwnName(names *nameTable, caller *tool.Caller, name string) *Listing {
	if names.find(itemKey{tool.Tools, name}) != nil {
		return nil
	}
	found, ambiguous := d.toolsByOwnName(names, caller, name)
	if len(found) == 0 || ambiguous || found[0].appTool().hiddenFromViews || !d.mayUse(caller, found[0]) {
		return nil
	}
	return found[0]
}

// resolveOwnName returns the target of a tool's name that is not listed, as a view would give it.
func (d *Dispatcher) resolveOwnName(names *nameTable, active *activeCall, caller *tool.Caller) (target, error) {
	q := active.query
	// Some hosts show views without declaring the extension, so any MCP client will do.
	if caller.Capabilities == nil || caller.Identity.Kind() == "plugin" {
		return target{}, q.notFound()
	}
	if listing := d.findByOwnName(names, caller, q.name); listing != nil {
		active.query.name = listing.Address // for later attempts
		return listing.target(), nil
	}
	found, ambiguous := d.toolsByOwnName(names, caller, q.name)
	if !ambiguous {
		return target{}, q.notFound()
	}
	var choices []string
	for _, listing := range found {
		if d.mayUse(caller, listing) {
			choices = append(choices, listing.Name)
		}
	}
	return target{}, q.ambiguous(choices)
}

// OwnNameDefinitions returns the definitions by which a host lets views call tools by their own
// names, since some hosts refuse a name that is not listed. They cover each source that has a view
// among the shown tools, and are hidden from the model.
func (d *Dispatcher) OwnNameDefinitions(caller *tool.Caller, shown []*Listing) []json.RawMessage {
	hasShownView := map[sourceKey]bool{}
	for _, listing := range shown {
		if listing.appTool().hasView {
			hasShownView[listing.sourceKey()] = true
		}
	}
	if len(hasShownView) == 0 {
		return nil
	}
	names := d.snapshot().names()
	var definitions []json.RawMessage
	for _, listing := range names.lists[tool.Tools] {
		if hasShownView[listing.sourceKey()] && d.findByOwnName(names, caller, listing.item.Name) == listing {
			definitions = append(definitions, listing.ownNameJSON())
		}
	}
	return definitions
}

// ownNameJSON returns a tool's definition under its source's name for it, for views alone.
func (l *Listing) ownNameJSON() json.RawMessage {
	l.ownNameOnce.Do(func() {
		meta := rawjson.Get(l.item.JSON, "_meta")
		if !bytes.HasPrefix(meta, []byte("{")) {
			meta = nil
		}
		// Without its view, a host does not offer the app twice.
		meta = rawjson.Delete(meta, flatViewKeys...)
		meta = rawjson.Set(meta, "ui", []byte(`{"visibility":["app"]}`))
		named := rawjson.Set(l.item.JSON, "name", rawjson.Quote(l.item.Name))
		if l.members[0].maxResult() > 0 {
			named = rawjson.Delete(named, "outputSchema") // See ClientJSON.
		}
		l.ownNamed = rawjson.Set(named, "_meta", meta)
	})
	return l.ownNamed
}

// IsForViewsOnly reports whether a name is one that a model should not call: that of a tool which
// is hidden from it, or a view's own name for any tool.
func (d *Dispatcher) IsForViewsOnly(caller *tool.Caller, name string) bool {
	target, found := d.snapshot().lookup(query{itemKey: itemKey{tool.Tools, name}})
	if !found {
		return d.FindByOwnName(caller, name) != nil
	}
	return target.first().index().resources.appTools[target.name].hiddenFromModel
}
