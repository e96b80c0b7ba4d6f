package journal

import (
	"context"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/meshlite/meshlite/internal/backoff"
	"github.com/meshlite/meshlite/store"
	"github.com/meshlite/meshlite/tool"
)

// A Class says who can cause an event. Each class has a journal of its own, so that nobody pushes
// out the records of one who is trusted more, and no number of calls pushes out any.
type Class int

// The classes.
const (
	Operator Class = iota // the program, or the node's owner
	Known                 // a peer, a source, a tenant or a caller with credentials
	Stranger              // anyone who can reach a port
)

// classNames are part of the keys. None is a hexadecimal number, so a release that knows only calls
// does not take those keys for its chunks.
var classNames = [...]string{Operator: "operator", Known: "known", Stranger: "stranger"}

const (
	// Of like events that are thinned, a burst is recorded, and then one in each interval. The rest
	// are counted, and each interval's count is recorded.
	floodBurst    = 20
	floodInterval = 10 * time.Second
)

// Events is the record of what happens to a node, other than calls. An event is an [Entry] whose
// Method is its kind, Address its subject and Error its detail. It is safe for concurrent use.
type Events struct {
	classes [len(classNames)]*Journal
	log     *slog.Logger
	added   chan struct{} // wakes the writer

	flushing sync.Mutex // A journal takes one flush at a time.

	mu     sync.Mutex
	floods map[floodKey]*flood
}

// A floodKey says which events are alike, so that a flood of unknown tokens does not hide that an
// expired one is still in use. Its parts are never a stranger's to choose, so there are few.
type floodKey struct {
	class           Class
	kind            tool.Method
	caller          tool.Identity
	tenant, subject string
}

type flood struct {
	limiter *rate.Limiter
	skipped int
}

// OpenEvents reads the index of the stored events. maxEvents and maxBytes bound each class.
func OpenEvents(ctx context.Context, s store.Store, maxEvents, maxBytes int, log *slog.Logger) (*Events, error) {
	events := &Events{log: log, added: make(chan struct{}, 1), floods: map[floodKey]*flood{}}
	for class, name := range classNames {
		j, err := open(ctx, s, prefix+name+"/", maxEvents, maxBytes, log)
		if err != nil {
			return nil, err
		}
		events.classes[class] = j
	}
	return events, nil
}

// Journals returns the journal of each class, for reading.
func (v *Events) Journals() []*Journal { return v.classes[:] }

// Add records an event. It never waits for the disk.
func (v *Events) Add(class Class, e *Entry) {
	v.classes[class].Add(e)
	v.wakeWriter()
}

// AddThinned is Add for an event that may come in a flood, of which most are only counted.
func (v *Events) AddThinned(class Class, e *Entry) {
	if v.admit(class, e) {
		v.classes[class].Add(e)
	}
	v.wakeWriter()
}

func (v *Events) wakeWriter() {
	select {
	case v.added <- struct{}{}:
	default:
	}
}

// admit reports whether an event gets a record of its own, and otherwise counts it.
func (v *Events) admit(class Class, e *Entry) bool {
	v.mu.Lock()
	defer v.mu.Unlock()
	key := floodKey{class: class, kind: e.Method, caller: e.Caller, tenant: e.Tenant}
	if class != Stranger {
		key.subject = e.Address
	}
	f := v.floods[key]
	if f == nil {
		f = &flood{limiter: rate.NewLimiter(rate.Every(floodInterval), floodBurst)}
		v.floods[key] = f
	}
	admitted := f.limiter.Allow()
	if !admitted {
		f.skipped++
	}
	return admitted
}

// recordSkipped records how many events were only counted since it last did.
func (v *Events) recordSkipped() {
	v.mu.Lock()
	defer v.mu.Unlock()
	for key, f := range v.floods {
		if f.skipped > 0 {
			detail := fmt.Sprintf("%d more, too many to record one by one", f.skipped)
			v.classes[key.class].Add(&Entry{Time: time.Now(), Method: key.kind, Address: key.subject, Caller: key.caller, Tenant: key.tenant, Error: detail})
			f.skipped = 0
		} else if f.limiter.Tokens() >= floodBurst {
			delete(v.floods, key)
		}
	}
}

// Flush stores the events that have been added. After an error they wait for the next flush.
func (v *Events) Flush(ctx context.Context) error {
	v.flushing.Lock()
	defer v.flushing.Unlock()
	for _, j := range v.classes {
		if err := j.flush(context.WithoutCancel(ctx)); err != nil {
			return err
		}
	}
	return nil
}

// Run writes events as they come until ctx ends, and then once more.
func (v *Events) Run(ctx context.Context) {
	var countDue <-chan time.Time // nil while nothing has happened
	failing := false              // so that one outage is logged once
	for running := true; running; {
		if !failing {
			select {
			case <-v.added:
			case <-countDue:
				countDue = nil
				v.recordSkipped()
			case <-ctx.Done():
			}
		}
		running = ctx.Err() == nil
		if !running {
			v.recordSkipped()
		} else if countDue == nil && v.hasFloods() {
			countDue = time.After(floodInterval)
		}
		err := v.Flush(ctx)
		if err != nil && !failing {
			v.log.Error("the journal's events cannot be written", "error", err)
		}
		failing = err != nil
		backoff.Sleep(ctx, flushInterval) // The events of a burst share a write.
	}
}

func (v *Events) hasFloods() bool {
	v.mu.Lock()
	defer v.mu.Unlock()
	return len(v.floods) > 0
}
