package runtime

import (
	"context"
	"iter"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/meshlite/meshlite/internal/rawjson"
	"github.com/meshlite/meshlite/runtime/internal/dispatch"
	"github.com/meshlite/meshlite/runtime/internal/search"
	"github.com/meshlite/meshlite/tool"
)

// searchCache indexes the tools at the first search after they change.
type searchCache struct {
	// pinned has the patterns of Config.Pinned, as of the last reload.
	pinned atomic.Pointer[[]string]

	mu sync.Mutex
	// validUntil is closed at the first change after the index was made.
	validUntil <-chan struct{}
	listings   []*dispatch.Listing
	index      *search.Index
}

// Search returns up to limit tools that fit a query in plain words, the best first. It ranks
// by name, description and argument names. With [As], it finds what that identity may use.
// It leaves out the tools that are only for the views of MCP Apps.
func (n *Node) Search(ctx context.Context, query string, limit int, options ...CallOption) []Tool {
	var tools []Tool
	for listing := range n.findTools(ctx, callerOf(options), query) {
		if len(tools) >= limit {
			break
		}
		tools = append(tools, n.newTool(listing))
	}
	return tools
}

// findTools yields the caller's tools that fit a query, the best first. A query that is
// exactly a tool's name puts that tool ahead of the rest.
func (n *Node) findTools(ctx context.Context, caller *tool.Caller, query string) iter.Seq[*dispatch.Listing] {
	n.dispatch.AwaitListingFor(ctx, caller)
	listings, index := n.searchIndex()
	return func(yield func(*dispatch.Listing) bool) {
		named := n.dispatch.Find(caller, tool.Tools, strings.TrimSpace(query))
		if named != nil && !named.HiddenFromModel() && !yield(named) {
			return
		}
		for i := range index.Search(query) {
			// The index has every tool, and Find gives only those that the caller may see.
			listing := n.dispatch.Find(caller, tool.Tools, listings[i].Address)
			if listing == nil || listing == named {
				continue
			}
			if !yield(listing) {
				return
			}
		}
	}
}

func (n *Node) searchIndex() ([]*dispatch.Listing, *search.Index) {
	s := &n.search
	s.mu.Lock()
	defer s.mu.Unlock()
	if changed := n.dispatch.Changed(); changed != s.validUntil {
		listings := n.dispatch.AllTools()
		listings = slices.DeleteFunc(listings, (*dispatch.Listing).HiddenFromModel)
		same := func(a, b *dispatch.Listing) bool {
			return a.Address == b.Address && string(a.JSON()) == string(b.JSON())
		}
		// Most changes leave the tools alone, and need no new index.
		if s.index == nil || !slices.EqualFunc(listings, s.listings, same) {
			documents := make([]search.Document, len(listings))
			for i, listing := range listings {
				documents[i] = n.searchDocument(listing)
			}
			s.index = search.New(documents)
		}
		s.validUntil = changed
		s.listings = listings
	}
	return s.listings, s.index
}

func (n *Node) searchDocument(listing *dispatch.Listing) search.Document {
	t := n.newTool(listing)
	last := strings.LastIndexByte(listing.Address, '/')
	document := search.Document{
		Source:      t.Address[:last],
		Name:        t.Address[last+1:],
		Title:       rawjson.GetString(t.Definition, "title"),
		Description: t.Description,
	}
	// An error means only that the schema has no properties.
	properties := rawjson.Get(t.InputSchema, "properties")
	_ = rawjson.Members(properties, n.limits.Nesting, func(name string, _ []byte) {
		document.Arguments = append(document.Arguments, name)
	})
	return document
}
