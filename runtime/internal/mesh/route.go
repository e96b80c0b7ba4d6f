package mesh

import (
	"cmp"
	"crypto/ed25519"
	"encoding/json"
	"maps"
	"slices"

	"github.com/meshlite/meshlite/runtime/internal/dispatch"
	"github.com/meshlite/meshlite/tool"
)

// A route is a way to one node, with what the node offers along it. It is immutable.
type route struct {
	// path starts at the node and ends at the one that announces the route.
	path []hop
	// waiting says that a link on the path is down and may come back.
	waiting bool
	sources map[string]*announcedSource
}

// origin returns the node that the route leads to, which first announced it.
func (r *route) origin() nodeID { return r.path[0].nodeID }

// includes reports whether the node's name or its key is on the path.
func (r *route) includes(id nodeID) bool {
	return slices.ContainsFunc(r.path, func(h hop) bool { return h.Name == id.Name || h.Key == id.Key })
}

// A hop is a node on a path, and stands for the link from that node to the next, so a path has
// as many hops as links. Its signature shows that it chose to announce routes to the next node,
// so nobody can claim a link that it never had.
type hop struct {
	nodeID
	signature [ed25519.SignatureSize]byte
}

func signHop(private ed25519.PrivateKey, self nodeID, next publicKey) hop {
	signature := ed25519.Sign(private, hopStatement(self.Name, next))
	return hop{nodeID: self, signature: [ed25519.SignatureSize]byte(signature)}
}

func (h hop) signedFor(next publicKey) bool {
	return ed25519.Verify(h.Key.public(), hopStatement(h.Name, next), h.signature[:])
}

// hopStatement returns the bytes that a hop signs.
func hopStatement(name string, next publicKey) []byte {
	return slices.Concat([]byte("meshlite hop 1\x00"), next[:], []byte(name))
}

// An announcedSource is one of a node's sources, as the mesh carries it. It is immutable.
type announcedSource struct {
	// header is the JSON of a sourceHeader. A relay passes it on with any members that it does not know.
	header    string
	settings  tool.Settings
	ready     bool
	start     dispatch.FirstStart
	catalogue *tool.Catalogue
	weight    int
}

// A sourceHeader is all of a source but its lists.
type sourceHeader struct {
	Settings     tool.Settings       `json:"settings"`
	Ready        bool                `json:"ready,omitempty"`
	Start        dispatch.FirstStart `json:"start,omitempty"`
	Instructions string              `json:"instructions,omitempty"`
	Completes    bool                `json:"completes,omitempty"`
	Subscribes   bool                `json:"subscribes,omitempty"`
	Private      bool                `json:"private,omitempty"`
	Expires      bool                `json:"expires,omitempty"`
	Reads        bool                `json:"reads,omitempty"`
}

// listKinds has the lists of a catalogue, in the order of their numbers in a list record.
var listKinds = [...]tool.Kind{tool.Tools, tool.Prompts, tool.Resources, tool.Templates}

// localSource returns a source of this node as it is announced, without the settings that only
// this node applies.
func localSource(offer dispatch.Offer) *announcedSource {
	settings := offer.Settings
	settings.StartTimeout = 0
	settings.Concurrency = 0
	settings.IncludeTools = nil
	settings.ExcludeTools = nil
	settings.Overrides = nil // Its arguments may be secret.
	settings.Pin = false
	header, _ := json.Marshal(sourceHeader{ // always encodes
		Settings:     settings,
		Ready:        offer.Ready,
		Start:        offer.Start,
		Instructions: offer.Catalogue.Instructions,
		Completes:    offer.Catalogue.Completes,
		Subscribes:   offer.Catalogue.Subscribes,
		Private:      offer.Catalogue.Private,
		Expires:      offer.Catalogue.Expires,
		Reads:        offer.Catalogue.Reads,
	})
	s := announcedSource{header: string(header), settings: settings, ready: offer.Ready, start: offer.Start}
	return s.withCatalogue(offer.Catalogue)
}

// withCatalogue returns a copy of the source with another catalogue.
func (s announcedSource) withCatalogue(catalogue *tool.Catalogue) *announcedSource {
	s.catalogue = catalogue
	s.weigh()
	return &s
}

// weigh sets the weight of a source that is being built.
func (s *announcedSource) weigh() {
	s.weight = sourceOverhead + headerByteWeight*len(s.header)
	for _, kind := range listKinds {
		for _, item := range *s.catalogue.List(kind) {
			s.weight += itemWeight(item)
		}
	}
}

// offer returns the source in the dispatcher's form.
func (s *announcedSource) offer(node, name string) dispatch.Offer {
	return dispatch.Offer{
		Node:      node,
		Source:    name,
		Settings:  s.settings,
		Catalogue: s.catalogue,
		Ready:     s.ready,
		Start:     s.start,
	}
}

// Weights stand for the memory that a route takes. Both ends of a link count them alike,
// so that the sender can keep within the receiver's limit.
const (
	routeOverhead    = 512
	hopOverhead      = 256
	sourceOverhead   = 1024
	itemOverhead     = 256
	headerByteWeight = 8 // for each byte: a header is kept both as text and decoded
)

func itemWeight(item tool.Item) int { return itemOverhead + len(item.Name) + len(item.JSON) }

func (r *route) weight() int {
	if r == nil {
		return 0
	}
	weight := routeOverhead + hopOverhead*len(r.path)
	for _, s := range r.sources {
		weight += s.weight
	}
	return weight
}

// trimmedTo returns r if it weighs no more than limit. Otherwise it returns a copy without as many
// of the heaviest sources as must go.
func (r *route) trimmedTo(limit int) *route {
	weight := r.weight()
	if weight <= limit {
		return r
	}
	heaviestFirst := slices.SortedFunc(maps.Keys(r.sources), func(a, b string) int {
		return cmp.Or(cmp.Compare(r.sources[b].weight, r.sources[a].weight), cmp.Compare(a, b))
	})
	trimmed := &route{path: r.path, waiting: r.waiting, sources: maps.Clone(r.sources)}
	for _, name := range heaviestFirst {
		if weight <= limit {
			break
		}
		weight -= r.sources[name].weight
		delete(trimmed.sources, name)
	}
	return trimmed
}
