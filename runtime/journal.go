package runtime

import (
	"cmp"
	"context"
	"iter"
	"strings"
	"time"

	"github.com/meshlite/meshlite/runtime/internal/access"
	"github.com/meshlite/meshlite/runtime/internal/dispatch"
	"github.com/meshlite/meshlite/runtime/internal/journal"
	"github.com/meshlite/meshlite/tool"
)

// These bound the texts in one entry.
const (
	maxErrorBytes    = 512
	maxOwnErrorBytes = 200
	maxBodyBytes     = 4096
)

// Journal bounds the record of calls that a node keeps in its data folder.
type Journal struct {
	// Calls is how many are kept at the most. Zero means 100,000.
	Calls int `json:"calls,omitempty"`
	// Size bounds their bytes. Zero means 32 MiB.
	Size tool.Size `json:"size,omitempty"`
	// Bodies also keeps the first 4 KiB of each call's arguments and result, which may hold anything.
	Bodies bool `json:"bodies,omitempty"`
	// Disabled keeps no record, of calls or of events.
	Disabled bool `json:"disabled,omitempty"`
}

// A CallRecord is the journal's entry for one call that has ended.
type CallRecord struct {
	// Sequence grows by one with each entry.
	Sequence uint64        `json:"sequence"`
	Time     time.Time     `json:"time"`
	Duration time.Duration `json:"duration"`
	Caller   tool.Identity `json:"caller"`
	// OnBehalfOf is whom the call was made for, if that is not the caller.
	OnBehalfOf tool.Identity `json:"onBehalfOf,omitempty"`
	// Tenant is the caller's, and is empty for the node's own callers.
	Tenant string      `json:"tenant,omitempty"`
	Method tool.Method `json:"method"`
	// Address is the name that the caller gave, if that led nowhere.
	Address string `json:"address"`
	// Node and Source served the call, and are empty if it reached no source.
	Node         string `json:"node,omitempty"`
	Source       string `json:"source,omitempty"`
	RequestBytes int    `json:"requestBytes"`
	ResultBytes  int    `json:"resultBytes"`
	Attempts     int    `json:"attempts"`
	// InputTokens and OutputTokens are zero unless a model answered the call.
	InputTokens  int `json:"inputTokens,omitempty"`
	OutputTokens int `json:"outputTokens,omitempty"`
	// Status is "ok"; "tool_error" or "rpc_error" for the tool's own failure; or a [tool.Code].
	// A call that the rules refused is "denied", although its caller was told of an unknown name.
	Status string `json:"status"`
	// Outcome goes with a code. Error is the start of any failure's message, without secrets.
	Outcome tool.Outcome `json:"outcome,omitempty"`
	Error   string       `json:"error,omitempty"`
	// RPCCode goes with "rpc_error".
	RPCCode int64  `json:"rpcCode,omitempty"`
	TraceID string `json:"traceId,omitempty"`
	// Arguments and Result are set only with Journal.Bodies, and may be cut short.
	Arguments string `json:"arguments,omitempty"`
	Result    string `json:"result,omitempty"`
}

// A CallFilter picks entries of the journal. The zero value picks the last 100.
type CallFilter struct {
	// Address and Caller are patterns. Caller also picks the calls made on an identity's behalf.
	Address string `json:"address,omitempty"`
	Caller  string `json:"caller,omitempty"`
	// Status is one status, or "failed" for any but "ok".
	Status string    `json:"status,omitempty"`
	Since  time.Time `json:"since,omitzero"`
	// Until is a time that calls must have begun before.
	Until time.Time `json:"until,omitzero"`
	// After and Before are sequence numbers that entries must be above and below.
	After  uint64 `json:"after,omitempty"`
	Before uint64 `json:"before,omitempty"`
	// UsedTokens picks only the calls that a model answered.
	UsedTokens bool `json:"usedTokens,omitempty"`
	// Limit is how many of the latest matches are returned. Zero means 100, and a negative number all.
	Limit int `json:"limit,omitempty"`
}

func (f *CallFilter) matches(entry *journal.Entry) bool {
	if f.Before != 0 && entry.Sequence >= f.Before {
		return false
	}
	if f.UsedTokens && entry.InputTokens+entry.OutputTokens == 0 {
		return false
	}
	if f.Address != "" && !tool.Match(f.Address, entry.Address) {
		return false
	}
	isCaller := func(identity tool.Identity) bool { return identity != "" && tool.Match(f.Caller, string(identity)) }
	if f.Caller != "" && !isCaller(entry.Caller) && !isCaller(entry.OnBehalfOf) {
		return false
	}
	if !isWithin(entry.Time, f.Since, f.Until) {
		return false
	}
	if f.Status == "failed" {
		return entry.Status != dispatch.OK
	}
	return f.Status == "" || f.Status == entry.Status
}

// isWithin reports whether a time is in a period, of which either end may be zero for none.
func isWithin(t, since, until time.Time) bool {
	return !t.Before(since) && (until.IsZero() || t.Before(until))
}

// callRecords is what the node remembers of calls.
type callRecords struct {
	journal *journal.Journal // It is nil if the journal is disabled.
	events  *journal.Events  // So is this.
	counts  callCounts
}

func (n *Node) startRecords() (err error) {
	cfg := n.cfg.Journal
	if cfg.Disabled {
		return nil
	}
	calls := cmp.Or(max(cfg.Calls, 0), 100_000)
	size := cmp.Or(max(cfg.Size, 0), 32*tool.MiB)
	n.records.journal, err = journal.Open(n.ctx, n.ownStore(), calls, int(size), n.log)
	if err != nil {
		return err
	}
	events, eventBytes := maxEvents, maxEventBytes
	if n.tenant != nil {
		events, eventBytes = maxTenantEvents, maxTenantEventBytes
	}
	n.records.events, err = journal.OpenEvents(n.ctx, n.ownStore(), events, eventBytes, n.log)
	if err != nil {
		return err
	}
	n.background.Go(func() { n.records.journal.Run(n.ctx) })
	n.background.Go(func() { n.records.events.Run(n.ctx) })
	return nil
}

// recordCall is on the path of every call, so it only touches memory.
func (n *Node) recordCall(r *dispatch.Record) {
	n.records.counts.add(r)
	if n.tenant != nil {
		n.tenant.countAtHost(*r)
	}
	if n.records.journal == nil {
		return
	}
	e := journal.Entry{
		Time:         r.Start,
		Duration:     r.Duration,
		Caller:       r.Caller,
		OnBehalfOf:   principalName(r),
		Tenant:       r.Tenant,
		Method:       r.Method,
		Address:      r.Address,
		Node:         r.Node,
		Source:       r.Source,
		RequestBytes: r.RequestBytes,
		ResultBytes:  len(r.Result),
		Attempts:     r.Attempts,
		InputTokens:  r.Tokens.Input,
		OutputTokens: r.Tokens.Output,
		Status:       r.Status,
	}
	if r.Failure != nil {
		e.Outcome = r.Failure.Outcome
		e.Error = r.Failure.Message[:min(len(r.Failure.Message), maxErrorBytes)]
	} else if r.Status != dispatch.OK {
		e.Error = r.OwnErrorText(maxOwnErrorBytes)
	}
	if r.RPCError != nil {
		e.RPCCode = r.RPCError.Code
	}
	// A traceparent is a version, a dash, and then the trace's id in 32 hexadecimal digits.
	if _, rest, traced := strings.Cut(r.TraceParent, "-"); traced && len(rest) > 32 {
		e.TraceID = rest[:32]
	}
	if n.cfg.Journal.Bodies {
		e.Arguments = string(r.Arguments[:min(len(r.Arguments), maxBodyBytes)])
		e.Result = string(r.Result[:min(len(r.Result), maxBodyBytes)])
	}
	n.records.journal.Add(&e)
}

// principalName names whom a call was made for, with their tenant if that is not the caller's.
func principalName(r *dispatch.Record) tool.Identity {
	switch p := r.OnBehalfOf; {
	case p == nil || p.Identity == r.Caller && p.Tenant == r.Tenant:
		return ""
	case p.Tenant != "" && p.Tenant != r.Tenant && p.Identity != access.TenantIdentity(p.Tenant):
		return access.TenantIdentity(p.Tenant) + "/" + p.Identity
	default:
		return p.Identity
	}
}

func newCallRecord(entry journal.Entry) CallRecord { return CallRecord(entry) }

func (n *Node) callReader(filter CallFilter) (*journalReader, error) {
	if n.records.journal == nil {
		return nil, errNoJournal()
	}
	return newJournalReader([]*journal.Journal{n.records.journal}, filter.After, filter.matches, cmp.Or(filter.Limit, defaultJournalLimit)), nil
}

// Calls returns the latest calls of the journal that fit filter, the oldest first.
// [Node.Events] returns the rest of the journal.
func (n *Node) Calls(ctx context.Context, filter CallFilter) ([]CallRecord, error) {
	reader, err := n.callReader(filter)
	if err != nil {
		return nil, err
	}
	return readJournal(ctx, reader, newCallRecord)
}

// FollowCalls yields what [Node.Calls] returns, and then each new entry that fits filter,
// until ctx ends or the node closes. It stops after an error.
func (n *Node) FollowCalls(ctx context.Context, filter CallFilter) iter.Seq2[CallRecord, error] {
	return followJournal(ctx, n.ctx, func() (*journalReader, error) { return n.callReader(filter) }, newCallRecord)
}
