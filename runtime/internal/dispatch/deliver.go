package dispatch

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/meshlite/meshlite/internal/backoff"
	"github.com/meshlite/meshlite/tool"
)

// A call waits to try a source again only if it has made fewer than maxAttempts, and the wait
// would end within retryWindow of its first failure. Untried members of a pool need no wait.
const (
	maxAttempts = 3
	retryWindow = 2 * time.Second
)

// retryBackoff gives 40 to 80 ms before the second attempt, and 160 to 320 ms before the third.
var retryBackoff = backoff.Backoff{First: 80 * time.Millisecond, Max: retryWindow, Factor: 4, Jitter: true}

// deliver picks a source and calls it. It makes further attempts while that is safe and may help.
func (d *Dispatcher) deliver(ctx context.Context, call *tool.Call) (tool.Result, error) {
	active := activeCallFrom(ctx)
	if active == nil {
		return tool.Result{}, tool.Errorf(tool.Invalid, tool.NotRun, "middleware must pass on a context that comes from the one it got")
	}
	var failed failedAttempts
	for {
		source, err := pickMember(active.target.candidates(), call.Select, failed.sources)
		if err != nil {
			if failed.last != nil {
				// Only the earlier failure says whether the tool may have run.
				return tool.Result{}, failed.last
			}
			return tool.Result{}, err
		}

		result, err := d.attempt(ctx, active, source, call)
		failure := asFailure(ctx, err)
		if active.target.pooled && !isCallersTimeout(ctx, active, call, failure) && !errors.Is(err, errBudget) {
			source.updateHealth(failure)
		}
		if failure == nil {
			return result, err
		}

		failed.add(source, failure)
		// Only the node where a call entered retries it, so that attempts do not multiply with hops.
		if call.Route.Hops > 0 || !isRetriable(source, call, failure) {
			return result, failed.last
		}
		d.refreshTarget(active, &call.Caller)
		retry := failed.waitToRetry(ctx, active.target.candidates(), call.Select)
		if !retry {
			return result, failed.last
		}
	}
}

// attempt calls one source once, and checks its result.
func (d *Dispatcher) attempt(ctx context.Context, active *activeCall, source *sourceSnapshot, call *tool.Call) (tool.Result, error) {
	if ctx.Err() != nil {
		return tool.Result{}, tool.Interrupted(ctx, tool.NotRun)
	}
	active.lastSource = source
	active.attempts++
	switch {
	case call.Method == tool.Complete && !source.Catalogue.Completes:
		return tool.Result{JSON: []byte(`{"completion":{"values":[]}}`)}, nil
	case call.Method == tool.Subscribe && !source.Catalogue.Subscribes:
		message := fmt.Sprintf("the source %q does not serve %s", source.Source, call.Method)
		return tool.Result{}, &tool.RPCError{Code: tool.RPCMethodNotFound, Message: message}
	}

	call.Route.Node = source.Node
	call.Route.Source = source.Source
	copied := d.callCopies.get(active, source, call)
	copied.Arguments = d.withoutOwnAliases(source, call)
	if call.Route.Detached {
		askPeerForRun(source, copied)
	}
	result, err := d.serve(ctx, active, source, copied)
	d.callCopies.put(source, copied)
	active.startedRun = result.Type == tool.Task && source.local.StartsRuns
	if err != nil || active.subscription {
		return result, err
	}

	limit := d.cfg.Limits.Message
	switch {
	case len(result.JSON) == 0:
		err = tool.Errorf(tool.Protocol, tool.Unknown, "the source gave neither a result nor an error")
	case tool.Size(len(result.JSON)) > limit:
		err = tool.Errorf(tool.TooLarge, tool.Unknown, "the result has %d bytes, and the limit is %s (limits.message)", len(result.JSON), limit)
	default:
		result.JSON, err = d.routeLinks(source, call, &active.target, result.JSON)
	}
	return result, err
}

// A callCopyPool gives each attempt its own copy of the call, since a source may change it.
//
// Only the copies for remote sources are reused, because a link is done with a call when it
// returns. A local source that ignored its deadline may still be running, and using its copy.
type callCopyPool struct{ free sync.Pool }

// get returns a copy of call for source, with only the headers that the source may have.
func (p *callCopyPool) get(active *activeCall, source *sourceSnapshot, call *tool.Call) *tool.Call {
	var copied *tool.Call
	if source.remote {
		copied, _ = p.free.Get().(*tool.Call)
	} else {
		copied = active.spareCall
		active.spareCall = nil
	}
	if copied == nil {
		copied = new(tool.Call)
	}
	*copied = *call
	copied.Caller.Headers = source.forwardedHeaders(call)
	if source.remote && copied.Caller.OnBehalfOf == nil {
		// Across a link the caller is this node, which makes the call for its own caller.
		copied.Caller.OnBehalfOf = active.principal
	}
	return copied
}

func (p *callCopyPool) put(source *sourceSnapshot, copied *tool.Call) {
	if source.remote {
		*copied = tool.Call{}
		p.free.Put(copied)
	}
}

// isCallersTimeout reports whether a call timed out because its caller gave it less time than
// its source allows. That says nothing about the health of a pool's member.
func isCallersTimeout(ctx context.Context, active *activeCall, call *tool.Call, failure *tool.Error) bool {
	if failure == nil || failure.Code != tool.Timeout {
		return false
	}
	deadline, _ := ctx.Deadline()
	return call.Timeout > 0 || deadline.Before(active.ownDeadline())
}

// isRetriable reports whether another attempt after this failure is safe, and may succeed.
func isRetriable(source *sourceSnapshot, call *tool.Call, failure *tool.Error) bool {
	if failure.Outcome == tool.NotRun {
		// A pool's member may have dropped the tool since it last sent its catalogue.
		memberDroppedTool := failure.Code == tool.NotFound && source.remote && source.Settings.Pool
		return isTransient(failure) || memberDroppedTool
	}
	sourceBroke := failure.Code == tool.Unavailable || failure.Code == tool.Crashed
	return sourceBroke && call.Method == tool.CallTool && source.safeToRepeat(call.Name)
}

// SafeToRepeat reports whether the tool at address may run twice, by the retry patterns of
// every source that could serve it.
func (d *Dispatcher) SafeToRepeat(address string) bool {
	target, found := d.foresee(query{itemKey: itemKey{tool.Tools, address}})
	if !found {
		return false
	}
	for _, source := range target.candidates() {
		if !source.safeToRepeat(target.name) {
			return false
		}
	}
	return true
}

// refreshTarget looks the call's sources up again, since they come and go between attempts.
// The address must stay the one that was authorized.
func (d *Dispatcher) refreshTarget(active *activeCall, caller *tool.Caller) {
	fresh, found := d.snapshot().lookup(active.query)
	if !found || fresh.address != active.target.address {
		return
	}
	if allowed := d.keepAllowedMembers(caller, active.query.kind, &fresh); allowed {
		active.target.single = fresh.single
		active.target.members = fresh.members
	}
}

// failedAttempts is the history of one call's failures.
type failedAttempts struct {
	sources []*sourceState // one for each attempt
	firstAt time.Time
	last    *tool.Error
}

func (f *failedAttempts) add(source *sourceSnapshot, failure *tool.Error) {
	if f.last == nil {
		f.firstAt = time.Now()
	} else if f.last.Outcome == tool.Unknown {
		failure.Outcome = tool.Unknown // an earlier attempt may have run
	}
	f.sources = append(f.sources, source.sourceState)
	f.last = failure
}

// waitToRetry reports whether to make another attempt. It returns at once if a member has not
// been tried. Otherwise it backs off first, if that fits in the retry window and the deadline.
func (f *failedAttempts) waitToRetry(ctx context.Context, members []*sourceSnapshot, selector tool.Selector) bool {
	next, err := pickMember(members, selector, f.sources)
	if err == nil && !slices.Contains(f.sources, next.sourceState) {
		return ctx.Err() == nil
	}
	if len(f.sources) >= maxAttempts {
		return false
	}
	delay := max(retryBackoff.Delay(len(f.sources)-1), f.last.RetryAfter)
	retryAt := time.Now().Add(delay)
	if retryAt.Sub(f.firstAt) > retryWindow {
		return false
	}
	if deadline, ok := ctx.Deadline(); ok && retryAt.After(deadline) {
		return false
	}
	return backoff.Sleep(ctx, time.Until(retryAt))
}
