package dispatch

// This file serves the sources that each caller reaches with credentials of its own. Such a source
// publishes the items of all its callers, so that they are named and routed like any others, and
// each caller is shown only its own.

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/meshlite/meshlite/runtime/internal/access"
	"github.com/meshlite/meshlite/runtime/internal/definition"
	"github.com/meshlite/meshlite/tool"
)

// CallerLists says what a source offers to each of its callers.
type CallerLists interface {
	// Definition returns an item's definition as the caller has it, or nil if the caller lacks the item.
	// Like the next two, it takes no lock.
	Definition(caller *tool.Caller, kind tool.Kind, name string) json.RawMessage
	// OffersToTenant reports whether Definition has an item for any of a tenant's identities.
	OffersToTenant(tenant string, kind tool.Kind, name string) bool
	// Instructions returns what the source has told this caller.
	Instructions(caller *tool.Caller) string
	// Variants returns the definitions that callers have of a tool, without their secrets.
	Variants(name string) [][]byte
	// KnownTools returns the published tools, and those whose callers have only gone away. It is nil
	// while nothing is known of them.
	KnownTools() *tool.Catalogue
	// AwaitLists fetches the caller's lists if they are not known. Only the listings within limit of
	// the first one wait for that.
	AwaitLists(ctx context.Context, caller *tool.Caller, limit time.Duration)
	// Prepare fetches the lists for a call that names no known item, or says why it cannot.
	Prepare(ctx context.Context, call *tool.Call) error
	// CallIf is the source's Call. It calls check once the caller's lists are published, and sends
	// nothing if that fails.
	CallIf(ctx context.Context, call *tool.Call, check func() error) (tool.Result, error)
}

// hasItem reports whether a source offers one of its published items to a caller.
func (s *sourceSnapshot) hasItem(caller *tool.Caller, kind tool.Kind, name string) bool {
	return s.callers == nil || s.callers.Definition(caller, kind, name) != nil
}

// instructionsFor returns what a source tells a caller's model.
func (s *sourceSnapshot) instructionsFor(caller *tool.Caller) string {
	if s.callers != nil {
		return s.callers.Instructions(caller)
	}
	return s.Catalogue.Instructions
}

// forCaller returns a listing with the definition that the caller was given. Where callers were given
// different ones, the published definition has only what they agree on.
func (d *Dispatcher) forCaller(caller *tool.Caller, listing *Listing) *Listing {
	source := listing.members[0]
	if source.callers == nil {
		return listing
	}
	own := tool.Item{Name: listing.item.Name, JSON: source.callers.Definition(caller, listing.kind, listing.item.Name)}
	isOwn := func(item tool.Item) bool { return item.Name == own.Name && bytes.Equal(item.JSON, own.JSON) }
	if len(own.JSON) == 0 || isOwn(listing.item) || slices.ContainsFunc(*cmp.Or(source.published, source.Catalogue).List(listing.kind), isOwn) {
		return listing
	}
	repaired, _, err := definition.Repair(listing.kind, own, d.cfg.Limits.Nesting)
	if err != nil {
		return listing
	}
	return &Listing{
		Address:  listing.Address,
		Name:     listing.Name,
		Node:     listing.Node,
		Source:   listing.Source,
		kind:     listing.kind,
		item:     tool.Item{Name: own.Name, JSON: repaired},
		members:  listing.members,
		pooled:   listing.pooled,
		sequence: listing.sequence,
	}
}

// HasCallerLists reports whether the dispatcher has an enabled source of this name whose callers have their own lists.
func (d *Dispatcher) HasCallerLists(name string) bool {
	return slices.ContainsFunc(d.snapshot().perCaller, func(source *sourceSnapshot) bool { return source.Source == name })
}

// foresee returns the target that a query will have. A caller's own tools may be unlisted until its
// call has started its server, so waiting for them beforehand would be in vain.
func (d *Dispatcher) foresee(q query) (target, bool) {
	snap := d.snapshot()
	return snap.lookupOrPresume(q, snap.perCaller)
}

// AllTools returns every tool within reach, whoever may use it. Nobody is to be shown this list.
func (d *Dispatcher) AllTools() []*Listing {
	return slices.DeleteFunc(slices.Clone(d.snapshot().names().lists[tool.Tools]), (*Listing).isGone)
}

// AwaitListingFor is [Dispatcher.AwaitListing] that also waits for the lists which are the caller's own.
func (d *Dispatcher) AwaitListingFor(ctx context.Context, caller *tool.Caller) {
	d.AwaitListing(ctx)
	d.awaitCallerLists(ctx, caller, d.snapshot().perCaller, d.cfg.Limits.FirstListTimeout)
}

// AwaitStartFor is [Dispatcher.AwaitStart] that also waits for the lists which are the caller's own.
func (d *Dispatcher) AwaitStartFor(ctx context.Context, caller *tool.Caller) {
	d.AwaitStart(ctx)
	d.awaitCallerLists(ctx, caller, d.snapshot().perCaller, d.briefWait())
}

func (d *Dispatcher) awaitCallerLists(ctx context.Context, caller *tool.Caller, sources []*sourceSnapshot, limit time.Duration) {
	if len(sources) == 0 {
		return
	}
	copied := *caller // The caller's own may be on a call's stack.
	var fetching sync.WaitGroup
	for _, source := range sources {
		if d.rules.CouldAllowSource(&copied, source.Source) {
			fetching.Go(func() { source.callers.AwaitLists(ctx, &copied, limit) })
		}
	}
	fetching.Wait()
}

// prepareCallerLists fetches the caller's lists of the sources that could serve a query which leads
// nowhere. It fails if the query names such a source, and the caller cannot reach that. A refusal is
// recorded under the address that was named, since it cannot be known whether the caller has that item.
func (d *Dispatcher) prepareCallerLists(ctx context.Context, active *activeCall, call *tool.Call) error {
	q := active.query
	var unnamed []*sourceSnapshot
	for _, source := range d.snapshot().perCaller {
		name, named := source.namedLocallyBy(q)
		address := itemAddress("", source.Source, q.kind, name)
		switch {
		case !named && source.couldServeUnnamed(q):
			unnamed = append(unnamed, source)
		case !named || q.taskMethod:
		case q.kind == tool.Tools && leavesOut(&source.Settings, source.Source, ownName(&source.Settings, name)):
		case d.rules.Check(&call.Caller, address, source.remote) == access.Deny:
			active.denied = true
			active.recordAs(address)
		default:
			ctx, cancel := context.WithTimeout(ctx, source.timeout(call, &d.cfg.Limits))
			defer cancel()
			err := source.callers.Prepare(ctx, new(*call))
			if err != nil {
				active.recordAs(address)
			}
			return d.localError(err, source.Source)
		}
	}
	d.awaitCallerLists(ctx, &call.Caller, unnamed, d.briefWait())
	return nil
}

// scopeKeyToPrincipal keeps a Go function or a peer that uses one idempotency key for two principals
// from getting, for the second, what the source gave the first. A plugin's keys are apart already.
func (s *sourceSnapshot) scopeKeyToPrincipal(call *tool.Call) {
	principal := call.Caller.OnBehalfOf
	if principal == nil || call.IdempotencyKey == "" || call.Caller.Identity.Kind() == "plugin" {
		return
	}
	// All that a peer tells of such a source is that its lists are private.
	if s.callers != nil || s.remote && s.Catalogue.Private {
		scoped := fmt.Appendf(nil, "%q %q %q", principal.Tenant, principal.Identity, call.IdempotencyKey)
		call.IdempotencyKey = fmt.Sprintf("%.20x", sha256.Sum256(scoped))
	}
}

// shapedLists are a source's lists under the names that its overrides give its tools.
type shapedLists struct {
	CallerLists
	settings *tool.Settings
	pinned   bool
}

// Definition is empty, and not nil, for a pinned or overridden tool. Every caller that has such
// a tool is shown the definition that the operator has approved or changed.
func (l shapedLists) Definition(caller *tool.Caller, kind tool.Kind, name string) json.RawMessage {
	if kind != tool.Tools {
		return l.CallerLists.Definition(caller, kind, name)
	}
	name = ownName(l.settings, name)
	own := l.CallerLists.Definition(caller, kind, name)
	if _, overridden := l.settings.Overrides[name]; overridden || l.pinned {
		return own[:0]
	}
	return own
}

func (l shapedLists) OffersToTenant(tenant string, kind tool.Kind, name string) bool {
	if kind == tool.Tools {
		name = ownName(l.settings, name)
	}
	return l.CallerLists.OffersToTenant(tenant, kind, name)
}

// sharedLists are those of a host's source as a scope uses them. The scope's callers may have the
// same identities as the host's, so none reaches the source as it is.
type sharedLists struct {
	CallerLists
	scope *scope
}

// principalAtHost is callerAtHost for a source that tells the tenant's identities apart.
func (s *scope) principalAtHost(caller *tool.Caller) *tool.Caller {
	atHost := s.callerAtHost(caller)
	access.NameTenantsPrincipal(&atHost, caller.Principal().Identity)
	return &atHost
}

func (l sharedLists) Definition(caller *tool.Caller, kind tool.Kind, name string) json.RawMessage {
	return l.CallerLists.Definition(l.scope.principalAtHost(caller), kind, name)
}

func (l sharedLists) Instructions(caller *tool.Caller) string {
	return l.CallerLists.Instructions(l.scope.principalAtHost(caller))
}

func (l sharedLists) AwaitLists(ctx context.Context, caller *tool.Caller, limit time.Duration) {
	l.CallerLists.AwaitLists(ctx, l.scope.principalAtHost(caller), limit)
}

func (l sharedLists) Prepare(ctx context.Context, call *tool.Call) error {
	call.Caller = *l.scope.principalAtHost(&call.Caller)
	return l.CallerLists.Prepare(ctx, call)
}
