// Package metering counts what a tenant uses, in a store that replicas may share, and keeps the tenant
// within its quota of processor time.
//
// Use is counted in memory, and added to the store a moment later. So a call waits for no write, and
// a crash loses the last moment's count.
package metering

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/meshlite/meshlite/internal/backoff"
	"github.com/meshlite/meshlite/store"
	"github.com/meshlite/meshlite/tool"
)

const (
	key = "use"

	// shortestStoredPeriod is the period from which processor time is counted in the store, as rates are.
	shortestStoredPeriod = time.Hour
	// Use is stored after storeDelay, or after quotaDelay if a quota depends on it.
	storeDelay = 5 * time.Second
	quotaDelay = time.Second
	// storeTimeout bounds one change to the record, with its conflicts.
	storeTimeout = 5 * time.Second
)

var conflictBackoff = backoff.Backoff{First: 2 * time.Millisecond, Max: 100 * time.Millisecond, Factor: 2, Jitter: true}

// Totals are what a tenant has used since it was made.
type Totals struct {
	Calls         int64         `json:"calls,omitempty"`
	Tokens        int64         `json:"tokens,omitempty"`
	ProcessorTime time.Duration `json:"processorTime,omitempty"`
}

func (t *Totals) add(more Totals) {
	t.Calls += more.Calls
	t.Tokens += more.Tokens
	t.ProcessorTime += more.ProcessorTime
}

// A Limit allows some processor time in each Period. The zero value allows any.
type Limit struct {
	Text            string // as it was configured
	Allowed, Period time.Duration
}

func (l Limit) isStored() bool { return l.Period >= shortestStoredPeriod }

// A window is one period of a limit, which began with the first use after the last one ended.
type window struct {
	Period time.Duration `json:"period"`
	End    time.Time     `json:"end"`
	Spent  time.Duration `json:"spent"`
}

// current returns the window, or a new one if it has ended or is for another period.
func (w window) current(period time.Duration, now time.Time) window {
	if w.Period == period && now.Before(w.End) {
		return w
	}
	return window{Period: period, End: now.Add(period)}
}

// A record is what the store has.
type record struct {
	Totals
	Window window `json:"window,omitzero"`
}

func load(ctx context.Context, s store.Store) (r record, version uint64, err error) {
	entry, err := s.Get(ctx, key)
	if err != nil || entry.Version == 0 {
		return record{}, 0, err
	}
	if err := json.Unmarshal(entry.Value, &r); err != nil {
		return record{}, 0, fmt.Errorf("read the tenant's use: %w", err)
	}
	return r, entry.Version, nil
}

// A Meter counts one tenant's use on this node. It is safe for concurrent use.
type Meter struct {
	store store.Store
	// changed has a value while there is use that nobody has begun to store.
	changed chan struct{}
	// storing is a lock, full while use is on its way to the store. It is taken before mu.
	storing chan struct{}

	mu       sync.Mutex
	unstored Totals
	limit    Limit
	window   window // as it was last read, with this node's use since
}

// New returns a meter for the tenant whose keys are s. Its use is stored while [Meter.Run] runs.
func New(s store.Store) *Meter {
	return &Meter{store: s, changed: make(chan struct{}, 1), storing: make(chan struct{}, 1)}
}

// SetLimit replaces the quota of processor time. What has been spent counts on if the period is the same.
func (m *Meter) SetLimit(ctx context.Context, limit Limit) error {
	m.mu.Lock()
	isNew := limit.Period != m.limit.Period
	m.limit = limit
	m.mu.Unlock()
	if isNew && limit.isStored() {
		return m.Flush(ctx) // This reads what has been spent before.
	}
	return nil
}

// Add counts calls and tokens.
func (m *Meter) Add(calls, tokens int64) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.addLocked(Totals{Calls: calls, Tokens: tokens})
}

func (m *Meter) addLocked(use Totals) {
	if m.unstored == (Totals{}) && use != (Totals{}) {
		select {
		case m.changed <- struct{}{}:
		default:
		}
	}
	m.unstored.add(use)
}

// Compute counts processor time, and returns an error if the quota is spent.
func (m *Meter) Compute(used time.Duration) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.addLocked(Totals{ProcessorTime: used})
	if m.limit.Period == 0 {
		return nil
	}
	now := time.Now()
	m.window = m.window.current(m.limit.Period, now)
	m.window.Spent += used
	if m.window.Spent < m.limit.Allowed {
		return nil
	}
	refusal := tool.Errorf(tool.Overloaded, tool.NotRun, "the tenant is over its quota of processor time, %s, until %s",
		m.limit.Text, m.window.End.UTC().Format(time.RFC3339))
	refusal.RetryAfter = m.window.End.Sub(now)
	return refusal
}

// Run stores use until ctx ends, and then the rest. It gives any error to failed.
func (m *Meter) Run(ctx context.Context, failed func(error)) {
	for ended := false; !ended; {
		select {
		case <-m.changed:
			backoff.Sleep(ctx, m.delay())
		case <-ctx.Done():
		}
		ended = ctx.Err() != nil
		if !m.hasUnstored() {
			continue
		}
		if err := m.Flush(context.WithoutCancel(ctx)); err != nil {
			failed(err)
		}
	}
}

func (m *Meter) delay() time.Duration {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.limit.isStored() {
		return quotaDelay
	}
	return storeDelay
}

func (m *Meter) hasUnstored() bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.unstored != Totals{}
}

// Flush adds this node's use to the store now, and learns what other replicas have spent.
func (m *Meter) Flush(ctx context.Context) error {
	select {
	case m.storing <- struct{}{}:
		defer func() { <-m.storing }()
	case <-ctx.Done():
		return tool.Interrupted(ctx, tool.NotRun)
	}
	m.mu.Lock()
	use, limit := m.unstored, m.limit
	m.unstored = Totals{}
	m.mu.Unlock()

	stored, mayHaveWritten, err := m.addToStore(ctx, use, limit)
	m.mu.Lock()
	defer m.mu.Unlock()
	switch {
	case err != nil && !mayHaveWritten: // Otherwise it is better lost than counted twice.
		m.addLocked(use)
	case err == nil && limit.isStored() && limit.Period == m.limit.Period:
		m.window = stored.Window
		m.window.Spent += m.unstored.ProcessorTime
	}
	return err
}

// addToStore returns the record with use added. It ignores the end of ctx, which would leave it
// unknown whether the write happened.
func (m *Meter) addToStore(ctx context.Context, use Totals, limit Limit) (r record, mayHaveWritten bool, err error) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), storeTimeout)
	defer cancel()
	for attempt := 0; ; attempt++ {
		r, version, err := load(ctx, m.store)
		if err != nil || use == (Totals{}) {
			return r, false, err
		}
		r.add(use)
		if limit.isStored() {
			r.Window = r.Window.current(limit.Period, time.Now())
			r.Window.Spent += use.ProcessorTime
		}
		value, err := json.Marshal(r)
		if err != nil {
			return r, false, err
		}
		_, err = m.store.Apply(ctx, store.Batch{
			If:  []store.Condition{{Key: key, Version: version}},
			Put: []store.Put{{Key: key, Value: value}},
		})
		if tool.CodeOf(err) != tool.Conflict || !backoff.Sleep(ctx, conflictBackoff.Delay(attempt)) {
			failure, _ := errors.AsType[*tool.Error](err)
			return r, failure == nil || failure.Outcome != tool.NotRun, err
		}
	}
}

// A Reading is a tenant's totals, and the processor time that counts against its quota now.
type Reading struct {
	Totals
	InPeriod time.Duration
}

// Read returns what is in the store, with this node's use since. limit is the tenant's.
func (m *Meter) Read(ctx context.Context, limit Limit) (Reading, error) {
	select {
	case m.storing <- struct{}{}:
		defer func() { <-m.storing }()
	case <-ctx.Done():
		return Reading{}, tool.Interrupted(ctx, tool.NotRun)
	}
	stored, _, err := load(ctx, m.store)
	if err != nil {
		return Reading{}, err
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	reading := Reading{Totals: stored.Totals}
	reading.add(m.unstored)
	if limit.isStored() {
		reading.InPeriod = stored.Window.current(limit.Period, time.Now()).Spent + m.unstored.ProcessorTime
	} else {
		reading.InPeriod = m.window.current(limit.Period, time.Now()).Spent
	}
	return reading, nil
}
