package dispatch

import (
	"encoding/json"
	"hash/fnv"
	"slices"
	"strings"
	"sync"

	"github.com/meshlite/meshlite/internal/rawjson"
	"github.com/meshlite/meshlite/runtime/internal/access"
	"github.com/meshlite/meshlite/tool"
)

// nameMembers has, for each kind, the member of a definition that holds its name.
var nameMembers = [...]string{
	tool.Tools:     "name",
	tool.Prompts:   "name",
	tool.Resources: "uri",
	tool.Templates: "uriTemplate",
}

// A Listing is one tool, prompt, resource or template as callers see it. It is read-only.
type Listing struct {
	Address string
	// Name is the name, URI or template that MCP clients see.
	Name string
	// Node is empty for what is local or pooled.
	Node   string
	Source string

	kind     tool.Kind
	item     tool.Item         // as the first member published it, after repair
	members  []*sourceSnapshot // more than one only in a pool; a local one is first
	pooled   bool
	sequence uint64 // Dispatcher.sequence when the item appeared

	renameOnce sync.Once
	renamed    json.RawMessage

	withoutSchemaOnce sync.Once
	withoutSchema     json.RawMessage

	ownNameOnce sync.Once
	ownNamed    json.RawMessage
}

func (l *Listing) isRemote() bool { return l.members[0].remote }

func (l *Listing) isGone() bool { return l.members[0].gone }

// JSON returns the item's definition, which is valid JSON, with Name as its name.
func (l *Listing) JSON() json.RawMessage {
	l.renameOnce.Do(func() {
		member := nameMembers[l.kind]
		l.renamed = l.item.JSON
		if rawjson.GetString(l.renamed, member) != l.Name {
			l.renamed = rawjson.Set(l.renamed, member, rawjson.Quote(l.Name))
		}
	})
	return l.renamed
}

// isVisible reports whether a listing is within reach, and caller may use it.
func (d *Dispatcher) isVisible(caller *tool.Caller, listing *Listing) bool {
	return !listing.isGone() && d.mayUse(caller, listing)
}

// mayUse is isVisible for a listing that may be out of reach.
func (d *Dispatcher) mayUse(caller *tool.Caller, listing *Listing) bool {
	isOffered := listing.members[0].hasItem(caller, listing.kind, listing.item.Name)
	return isOffered && d.rules.Check(caller, listing.Address, listing.isRemote()) != access.Deny
}

// Allows reports whether caller may use an address, whether or not anything is there.
func (d *Dispatcher) Allows(caller *tool.Caller, address string) bool {
	remote := strings.Count(address, "/") > 1
	return d.rules.Check(caller, address, remote) != access.Deny
}

// List returns what caller may use of one kind, in a stable order.
func (d *Dispatcher) List(caller *tool.Caller, kind tool.Kind) []*Listing {
	all := d.snapshot().names().lists[kind]
	visible := make([]*Listing, 0, len(all))
	for _, listing := range all {
		if d.isVisible(caller, listing) {
			visible = append(visible, d.forCaller(caller, listing))
		}
	}
	return visible
}

// Find returns the listing with this address or name, or nil if caller may use none.
func (d *Dispatcher) Find(caller *tool.Caller, kind tool.Kind, name string) *Listing {
	listing := d.snapshot().names().find(itemKey{kind, name})
	if listing == nil || !d.isVisible(caller, listing) {
		return nil
	}
	return d.forCaller(caller, listing)
}

// Digest returns a number that changes when caller's list of one kind does.
func (d *Dispatcher) Digest(caller *tool.Caller, kind tool.Kind) uint64 {
	hash := fnv.New64a()
	for _, listing := range d.List(caller, kind) {
		hash.Write(listing.ClientJSON())
	}
	return hash.Sum64()
}

// ListsVaryByClient reports whether two clients could be shown different lists.
func (d *Dispatcher) ListsVaryByClient() bool { return d.rules.VariesByClient() }

// HasPrivateLists reports whether some source has said that no shared cache may keep its lists.
func (d *Dispatcher) HasPrivateLists() bool {
	snap := d.snapshot()
	isPrivate := func(source *sourceSnapshot) bool { return source.Catalogue != nil && source.Catalogue.Private }
	return slices.ContainsFunc(snap.local, isPrivate) || slices.ContainsFunc(snap.remote, isPrivate)
}

// Instructions returns the instructions of the sources that caller may use, each under a heading
// that tells a model which names they speak of. A lone source with no prefix gets no heading.
func (d *Dispatcher) Instructions(caller *tool.Caller) string {
	var sections []string
	var unprefixed string
	seen := map[*sourceSnapshot]bool{}
	for _, list := range d.snapshot().names().lists {
		for _, listing := range list {
			source := listing.members[0]
			instructions := source.instructionsFor(caller)
			if seen[source] || instructions == "" || !d.isVisible(caller, listing) {
				continue
			}
			seen[source] = true
			heading := "## " + strings.TrimPrefix(listing.Node+"/"+listing.Source, "/")
			if prefix := joinName(listing.Node, source.prefix()); prefix != "" {
				heading += " (its tools are named " + prefix + nameSeparator + "…)"
			} else {
				unprefixed = instructions
			}
			sections = append(sections, heading+"\n\n"+instructions)
		}
	}
	if len(sections) == 1 && unprefixed != "" {
		return unprefixed
	}
	return strings.Join(sections, "\n\n")
}
