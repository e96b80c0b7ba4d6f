package runtime

import (
	"cmp"
	"context"
	"iter"
	"slices"
	"strings"
	"time"

	"github.com/meshlite/meshlite/internal/redact"
	"github.com/meshlite/meshlite/runtime/internal/journal"
	"github.com/meshlite/meshlite/tool"
)

// These bound each class of a node's events, and of each tenant's.
const (
	maxEvents           = 10_000
	maxEventBytes       = 4 << 20
	maxTenantEvents     = 1000
	maxTenantEventBytes = 256 << 10
)

// The kinds of event. docs/monitoring.md lists them, and users' filters rely on them.
const (
	eventTokenCreated    = "token.created"
	eventTokenRevoked    = "token.revoked"
	eventTokenRefused    = "token.refused"
	eventLogin           = "login.finished"
	eventLoginFailed     = "login.failed"
	eventLogout          = "login.removed"
	eventSecretSet       = "secret.set"
	eventSecretRemoved   = "secret.removed"
	eventSourceInstalled = "source.installed"
	eventSourceReloaded  = "source.reloaded"
	eventSourceRemoved   = "source.removed"
	eventToolChanged     = "tool.changed"
	eventToolHeld        = "tool.held"
	eventToolApproved    = "tool.approved"
	eventTenantCreated   = "tenant.created"
	eventTenantExported  = "tenant.exported"
	eventTenantImported  = "tenant.imported"
	eventTenantChanged   = "tenant.changed"
	eventTenantErased    = "tenant.erased"
	eventAccessChanged   = "access.changed"
	eventScheduleSet     = "schedule.set"
	eventScheduleRemoved = "schedule.removed"
	eventTenantSuspended = "tenant.suspended"
	eventTenantResumed   = "tenant.resumed"
	eventConfigReloaded  = "config.reloaded"
	eventConfigFailed    = "config.failed"

	eventPromptChanged       = "prompt.changed"
	eventInstructionsChanged = "instructions.changed"
)

// An Event is the journal's entry for something other than a call: a change to who may use the
// node or to what it serves, or a refused attempt to get in.
type Event struct {
	Time time.Time `json:"time"`
	// Kind is a noun and what happened to it, as in "token.created" or "peer.left".
	Kind string `json:"kind"`
	// Subject is the name of the token or peer, or the name or address of the source or tool.
	Subject string `json:"subject,omitempty"`
	// Caller is who did it, or whose login or token it is. It is empty if that is not known.
	Caller tool.Identity `json:"caller,omitempty"`
	// Tenant names the tenant that it happened in, and is empty for the node's own events.
	Tenant string `json:"tenant,omitempty"`
	// Detail is for people to read.
	Detail string `json:"detail,omitempty"`
}

func (e Event) failed() bool {
	return strings.HasSuffix(e.Kind, ".refused") || strings.HasSuffix(e.Kind, ".failed")
}

func (e Event) class() journal.Class {
	switch {
	case strings.HasSuffix(e.Kind, ".refused"):
		return journal.Stranger
	case e.Caller == tool.Program && e.Tenant == "":
		return journal.Operator
	default:
		return journal.Known
	}
}

// An EventFilter picks events. The zero value picks the last 100.
type EventFilter struct {
	// Kind, Subject and Caller are patterns, as in "token.*".
	Kind    string `json:"kind,omitempty"`
	Subject string `json:"subject,omitempty"`
	Caller  string `json:"caller,omitempty"`
	// Failed picks only refusals and failures.
	Failed bool      `json:"failed,omitempty"`
	Since  time.Time `json:"since,omitzero"`
	// Until is a time that events must be before.
	Until time.Time `json:"until,omitzero"`
	// Limit is how many of the latest matches are returned. Zero means 100.
	Limit int `json:"limit,omitempty"`
}

func (f *EventFilter) matches(entry *journal.Entry) bool {
	e := newEvent(*entry)
	fits := func(pattern, text string) bool { return pattern == "" || tool.Match(pattern, text) }
	// A source's name stands for its tools too.
	source, _, _ := strings.Cut(e.Subject, "/")
	if !fits(f.Subject, e.Subject) && !fits(f.Subject, source) {
		return false
	}
	return fits(f.Kind, e.Kind) && fits(f.Caller, string(e.Caller)) && isWithin(e.Time, f.Since, f.Until) && (!f.Failed || e.failed())
}

func newEvent(entry journal.Entry) Event {
	return Event{
		Time:    entry.Time,
		Kind:    string(entry.Method),
		Subject: entry.Address,
		Caller:  entry.Caller,
		Tenant:  entry.Tenant,
		Detail:  entry.Error,
	}
}

// recordEvent puts an event in the journal, at the present time. It never blocks, so it may be
// called with a lock held. A tenant's event goes in its host's journal too. The detail must hold no secret: see [describeFailure].
//
// The event's Caller is [tool.Program] only if nobody else can make it happen, since those events
// are kept apart from all that others cause.
func (n *Node) recordEvent(e Event) {
	if n.records.events == nil {
		return
	}
	class := e.class()
	if n.tenant != nil {
		e.Tenant = n.tenant.name
		n.tenant.host.recordEvent(e)
	}
	var bound redact.Redactor
	entry := &journal.Entry{
		Time:    time.Now(),
		Method:  tool.Method(e.Kind),
		Address: bound.Excerpt(e.Subject, maxErrorBytes),
		Caller:  e.Caller,
		Tenant:  e.Tenant,
		Error:   bound.Excerpt(e.Detail, maxErrorBytes),
	}
	// Whatever others can cause at will is thinned out, so that it cannot crowd its class.
	if class != journal.Operator && (e.failed() || e.Caller == "") {
		n.records.events.AddThinned(class, entry)
	} else {
		n.records.events.Add(class, entry)
	}
}

// recordEventDurably is recordEvent for a change that is on disk, and waits until the event is too.
func (n *Node) recordEventDurably(ctx context.Context, e Event) {
	n.recordEvent(e)
	n.flushEvents(ctx)
}

// flushEvents waits until the events that have been recorded are on disk, in a tenant's host too.
func (n *Node) flushEvents(ctx context.Context) {
	if n.records.events != nil {
		_ = n.records.events.Flush(ctx) // The change stands, and the writer tries again and logs why.
	}
	if n.tenant != nil {
		n.tenant.host.flushEvents(ctx)
	}
}

// describeParts words pairs of a label and a value as an event's detail, without those that are empty.
func describeParts(pairs ...string) string {
	var parts []string
	for pair := range slices.Chunk(pairs, 2) {
		if pair[1] != "" {
			parts = append(parts, pair[0]+" "+pair[1])
		}
	}
	return strings.Join(parts, "; ")
}

// describeFailure words an error as an event's detail.
func describeFailure(err error) string { return redact.Guess(err.Error()) }

func (n *Node) eventReader(filter EventFilter) (*journalReader, error) {
	if n.records.events == nil {
		return nil, errNoJournal()
	}
	return newJournalReader(n.records.events.Journals(), 0, filter.matches, cmp.Or(filter.Limit, defaultJournalLimit)), nil
}

// Events returns the latest events of the journal that fit filter, the oldest first.
func (n *Node) Events(ctx context.Context, filter EventFilter) ([]Event, error) {
	reader, err := n.eventReader(filter)
	if err != nil {
		return nil, err
	}
	return readJournal(ctx, reader, newEvent)
}

// FollowEvents yields what [Node.Events] returns, and then each new event that fits filter,
// until ctx ends or the node closes. It stops after an error.
func (n *Node) FollowEvents(ctx context.Context, filter EventFilter) iter.Seq2[Event, error] {
	return followJournal(ctx, n.ctx, func() (*journalReader, error) { return n.eventReader(filter) }, newEvent)
}
