package tokens

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"net/url"
	"sync"
	"time"

	"github.com/meshlite/meshlite/internal/backoff"
	"github.com/meshlite/meshlite/store"
	"github.com/meshlite/meshlite/tool"
)

const (
	prefix = "usage/"
	// maxCalls bounds one identity's calls that are under way or waiting.
	maxCalls = 4096
	// updateTimeout bounds one change to an identity's record, with its conflicts.
	updateTimeout = 10 * time.Second
	// holdLifetime is how long a hold is expected to be settled. After that its node may have died.
	holdLifetime = 5 * time.Minute
	// heldRetryAfter is the pause for a call that is refused only for the holds of another process.
	heldRetryAfter = time.Second
)

var conflictBackoff = backoff.Backoff{First: 2 * time.Millisecond, Max: 100 * time.Millisecond, Factor: 2, Jitter: true}

// A Limit allows an identity Count tokens in each Period.
type Limit struct {
	Text   string // as it was configured
	Count  int64
	Period time.Duration
}

// A record is what the store has for one identity, by the length of the period. It does not
// depend on the rules, so editing them gives nobody new tokens.
type record map[time.Duration]window

// A window is one period, which began with the first call after the last one ended.
type window struct {
	End time.Time `json:"end"`
	// Spent includes Held, which is the estimates of the calls under way. So a hold that
	// is never settled stays spent.
	Spent     int64     `json:"spent"`
	Held      int64     `json:"held,omitempty"`
	HeldUntil time.Time `json:"heldUntil,omitzero"`
}

// expire drops the windows that have ended, and stops expecting overdue holds to be settled.
func (r record) expire(now time.Time) {
	for period, w := range r {
		if !now.Before(w.End) {
			delete(r, period)
		} else if now.After(w.HeldUntil) {
			r[period] = window{End: w.End, Spent: w.Spent}
		}
	}
}

// current returns the window of a period, which begins now if there is none.
func (r record) current(period time.Duration, now time.Time) window {
	if w, ok := r[period]; ok {
		return w
	}
	return window{End: now.Add(period)}
}

// refusal returns nil if every limit has tokens left. Otherwise mayClear says that the calls
// under way could leave some.
func (r record) refusal(identity tool.Identity, limits []Limit, now time.Time) (refusal *tool.Error, mayClear bool) {
	for _, limit := range limits {
		w := r[limit.Period]
		if w.Spent < limit.Count {
			continue
		}
		if w.Spent-w.Held < limit.Count {
			if refusal == nil {
				refusal = tool.Errorf(tool.Overloaded, tool.NotRun, "%s has calls under way that may use the rest of its budget of %s tokens", identity, limit.Text)
				refusal.RetryAfter = heldRetryAfter
				mayClear = true
			}
			continue
		}
		if wait := w.End.Sub(now); refusal == nil || mayClear || wait > refusal.RetryAfter {
			refusal = tool.Errorf(tool.Overloaded, tool.NotRun, "%s is over its budget of %s tokens, until %s", identity, limit.Text, w.End.UTC().Format(time.RFC3339))
			refusal.RetryAfter = wait
			mayClear = false
		}
	}
	return refusal, mayClear
}

// A Ledger keeps identities within their limits, in a store that replicas may share. A call's
// estimate is stored before the call, and replaced after it, so neither a crash nor calls that
// overlap let tokens go uncounted. It is safe for concurrent use.
type Ledger struct {
	store store.Store
	now   func() time.Time

	mu       sync.Mutex
	accounts map[tool.Identity]*account // only those with a call under way or waiting
}

// An account orders this process's changes to one identity's record. Its locks are taken in
// the order of its fields.
type account struct {
	// turn holds a value while a call is being admitted. The others queue for it.
	turn chan struct{}
	// mu is held during a change to the record, and guards holds.
	mu    sync.Mutex
	holds int
	// settled wakes the call that has the turn.
	settled chan struct{}

	users int // guarded by Ledger.mu
}

// NewLedger returns a ledger that keeps its records in s.
func NewLedger(s store.Store) *Ledger {
	return &Ledger{store: s, now: time.Now, accounts: map[tool.Identity]*account{}}
}

// open returns an account that must be closed, or nil if the identity has too many calls.
func (l *Ledger) open(identity tool.Identity) *account {
	l.mu.Lock()
	defer l.mu.Unlock()
	a := l.accounts[identity]
	if a == nil {
		a = &account{turn: make(chan struct{}, 1), settled: make(chan struct{}, 1)}
		l.accounts[identity] = a
	}
	if a.users >= maxCalls {
		return nil
	}
	a.users++
	return a
}

func (l *Ledger) close(identity tool.Identity, a *account) {
	l.mu.Lock()
	defer l.mu.Unlock()
	a.users--
	if a.users == 0 {
		delete(l.accounts, identity)
	}
}

// A Hold is the tokens set aside for one call. It must be settled once.
type Hold struct {
	ledger   *Ledger
	account  *account
	identity tool.Identity
	tokens   int64
	// ends has the end of each window that it is in, by period.
	ends map[time.Duration]time.Time
}

// Reserve admits a call if each limit has any tokens left, and holds the call's estimate. If only
// the holds of this process are in the way, it waits for them. Its error has the outcome not_run.
func (l *Ledger) Reserve(ctx context.Context, identity tool.Identity, limits []Limit, estimate int64) (*Hold, *tool.Error) {
	a := l.open(identity)
	if a == nil {
		return nil, tool.Errorf(tool.Overloaded, tool.NotRun, "%s has %d calls to models under way or waiting for its budget of tokens", identity, maxCalls)
	}
	hold := &Hold{ledger: l, account: a, identity: identity, tokens: estimate}
	// A change to the record is never cut short, so it has a goroutine that the caller can leave.
	admitted := make(chan *tool.Error)
	go func() {
		failure := hold.admit(ctx, limits)
		if failure != nil {
			l.close(identity, a)
		}
		select {
		case admitted <- failure:
		case <-ctx.Done():
			if failure == nil {
				_ = hold.Settle(ctx, 0) // At worst the estimate counts.
			}
		}
	}()
	select {
	case failure := <-admitted:
		if failure != nil {
			return nil, failure
		}
		return hold, nil
	case <-ctx.Done():
		return nil, interrupted(ctx)
	}
}

func (h *Hold) admit(ctx context.Context, limits []Limit) *tool.Error {
	select {
	case h.account.turn <- struct{}{}:
		defer func() { <-h.account.turn }()
	case <-ctx.Done():
		return interrupted(ctx)
	}
	for ctx.Err() == nil {
		wait, failure := h.tryAdmit(ctx, limits)
		if !wait {
			return failure
		}
		select {
		case <-h.account.settled:
		case <-ctx.Done():
		}
	}
	return interrupted(ctx)
}

func interrupted(ctx context.Context) *tool.Error {
	failure := tool.Interrupted(ctx, tool.NotRun)
	failure.Message += ", while the call waited for the store, or for others that may use the rest of its budget of tokens"
	return failure
}

// tryAdmit stores the hold, or else says whether to wait for another to be settled.
func (h *Hold) tryAdmit(ctx context.Context, limits []Limit) (wait bool, failure *tool.Error) {
	h.account.mu.Lock()
	defer h.account.mu.Unlock()
	mayClear := false
	err := h.ledger.update(ctx, recordKey(h.identity), func(r record, now time.Time) bool {
		failure, mayClear = r.refusal(h.identity, limits, now)
		if failure != nil {
			return false
		}
		h.ends = map[time.Duration]time.Time{}
		for _, limit := range limits {
			h.ends[limit.Period] = r.current(limit.Period, now).End
		}
		for period := range h.ends {
			w := r.current(period, now)
			w.Spent += h.tokens
			w.Held += h.tokens
			w.HeldUntil = now.Add(holdLifetime)
			r[period] = w
		}
		return true
	})
	if err != nil {
		return false, tool.Errorf(tool.Unavailable, tool.NotRun, "cannot check the budget of tokens: %w", err)
	}
	if failure == nil {
		h.account.holds++
	}
	return mayClear && h.account.holds > 0, failure
}

// Settle replaces the estimate with what the call used, even if ctx has ended. After an error
// the estimate may stay.
func (h *Hold) Settle(ctx context.Context, used int64) error {
	a := h.account
	defer h.ledger.close(h.identity, a)
	a.mu.Lock()
	defer a.mu.Unlock()
	err := h.ledger.update(ctx, recordKey(h.identity), func(r record, now time.Time) bool {
		for period, end := range h.ends {
			// A call that outlasts its window counts in the next.
			w := r.current(period, now)
			if w.End.Equal(end) {
				w.Spent -= h.tokens
				w.Held = max(w.Held-h.tokens, 0)
			}
			w.Spent += used
			r[period] = w
		}
		return true
	})
	a.holds--
	select {
	case a.settled <- struct{}{}:
	default:
	}
	return err
}

// SettleByDeadline is Settle, which goes on in the background once ctx's deadline has passed.
// It gives any error to failed.
func (h *Hold) SettleByDeadline(ctx context.Context, used int64, failed func(error)) {
	var overdue <-chan time.Time
	if deadline, ok := ctx.Deadline(); ok {
		overdue = time.After(time.Until(deadline))
	}
	done := make(chan struct{})
	go func() {
		defer close(done)
		if err := h.Settle(ctx, used); err != nil {
			failed(err)
		}
	}()
	select {
	case <-done:
	case <-overdue:
	}
}

// Spent returns an identity's tokens in the current window of a period, with the estimates of its
// calls that are under way.
func (l *Ledger) Spent(ctx context.Context, identity tool.Identity, period time.Duration) (int64, error) {
	entry, err := l.store.Get(ctx, recordKey(identity))
	if err != nil {
		return 0, err
	}
	r, err := decodeRecord(entry, l.now())
	return r[period].Spent, err
}

func recordKey(identity tool.Identity) string { return prefix + url.PathEscape(string(identity)) }

// update stores a record if change, which may be called again, returns true.
// It ignores the end of ctx, which would leave it unknown whether a write happened.
func (l *Ledger) update(ctx context.Context, key string, change func(record, time.Time) bool) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), updateTimeout)
	defer cancel()
	for attempt := 0; ; attempt++ {
		entry, err := l.store.Get(ctx, key)
		if err != nil {
			return err
		}
		now := l.now()
		r, err := decodeRecord(entry, now)
		if err != nil || !change(r, now) {
			return err
		}
		value, err := json.Marshal(r)
		if err != nil {
			return err
		}
		_, err = l.store.Apply(ctx, store.Batch{
			If:  []store.Condition{{Key: key, Version: entry.Version}},
			Put: []store.Put{{Key: key, Value: value}},
		})
		if tool.CodeOf(err) != tool.Conflict || !backoff.Sleep(ctx, conflictBackoff.Delay(attempt)) {
			return err
		}
	}
}

// decodeRecord returns the windows that have not ended by now.
func decodeRecord(entry store.Entry, now time.Time) (record, error) {
	r := record{}
	if entry.Version == 0 {
		return r, nil
	}
	var stored record
	if err := json.Unmarshal(entry.Value, &stored); err != nil {
		return nil, fmt.Errorf("read %s: %w", entry.Key, err)
	}
	maps.Copy(r, stored)
	r.expire(now)
	return r, nil
}

// Sweep deletes the records whose windows have all ended.
func (l *Ledger) Sweep(ctx context.Context) error {
	for entry, err := range store.All(ctx, l.store, prefix) {
		if err != nil {
			return err
		}
		if r, err := decodeRecord(entry, l.now()); err != nil || len(r) > 0 {
			continue
		}
		_, err = l.store.Apply(ctx, store.Batch{
			If:     []store.Condition{{Key: entry.Key, Version: entry.Version}},
			Delete: []string{entry.Key},
		})
		if err != nil && tool.CodeOf(err) != tool.Conflict {
			return err
		}
	}
	return nil
}
