// Package pins keeps the approved definitions of a pinned source's tools in the store.
//
// A source has one record, with the digest of each approved tool, so an approval is one conditional
// write and replicas agree on which definitions came first. The definitions themselves are kept
// apart, and only to show what has changed. Start reading at [Follow].
package pins

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/meshlite/meshlite/runtime/internal/substore"
	"github.com/meshlite/meshlite/store"
	"github.com/meshlite/meshlite/tool"
)

const (
	approvedPrefix   = "pin/approved/"   // SOURCE
	definitionPrefix = "pin/definition/" // SOURCE/DIGEST

	storeTimeout  = 10 * time.Second
	retryInterval = time.Second

	// A batch within these bounds fits etcd. A definition that is larger by itself is not kept.
	maxBatchKeys  = 100
	maxBatchBytes = 1 << 20
)

// Approvals are a source's at one moment. They are immutable.
type Approvals struct {
	// Err is why they are not known, or could not be written. No tool is approved then.
	Err error

	digests map[string]string // by tool
	version uint64            // of their record; 0 if there is none yet
}

type record struct {
	Tools map[string]string `json:"tools"`
}

// recordName returns a tool's name as JSON can hold it.
func recordName(name string) string { return string([]rune(name)) }

// Allows reports whether a tool is as it was approved.
func (a *Approvals) Allows(item tool.Item) bool {
	digest, known := a.digests[recordName(item.Name)]
	return known && digest == Digest(item.JSON)
}

// Split returns the tools that are as they were approved, and those that are held. One that is not
// valid JSON, or has the name of an earlier one, is in neither.
func (a *Approvals) Split(tools []tool.Item) (approved, held []tool.Item) {
	for _, item := range firstOfEachName(tools) {
		if a.Allows(item) {
			approved = append(approved, item)
		} else if normal, _ := normalize(item.JSON); normal != nil {
			held = append(held, item)
		}
	}
	return approved, held
}

// A Pin follows the approvals of one source. It is safe for concurrent use.
type Pin struct {
	store    store.Store
	source   string
	onChange func()

	approvals atomic.Pointer[Approvals]
	// first has the first tools that the source offered, until the store has approvals.
	first atomic.Pointer[[]tool.Item]

	ctx       context.Context
	cancel    context.CancelFunc
	following sync.WaitGroup
	failed    chan struct{} // asks for a retry
	updating  sync.Mutex    // orders the reads, so that none undoes a later one
}

// Follow reads a source's approvals, and keeps them up to date until [Pin.Stop]. It calls onChange
// after each change.
func Follow(s store.Store, source string, onChange func()) *Pin {
	p := &Pin{store: s, source: source, onChange: onChange, failed: make(chan struct{}, 1)}
	p.ctx, p.cancel = context.WithCancel(context.Background())
	p.approvals.Store(&Approvals{})
	changed := s.Watch(p.ctx, approvedPrefix+source)
	p.update()
	p.following.Go(func() { p.follow(changed) })
	return p
}

// Stop ends the following.
func (p *Pin) Stop() {
	p.cancel()
	p.following.Wait()
}

// Approvals returns the latest that are known. The pointer is the same until they change.
func (p *Pin) Approvals() *Approvals { return p.approvals.Load() }

// See approves the first tools that the source ever offers. It waits for the store only then.
func (p *Pin) See(tools []tool.Item) {
	if p.Approvals().version == 0 && len(tools) > 0 && p.first.CompareAndSwap(nil, &tools) {
		p.update()
	}
}

func (p *Pin) follow(changed <-chan struct{}) {
	var retry <-chan time.Time
	for {
		select {
		case <-p.ctx.Done():
			return
		case <-p.failed:
			retry = time.After(retryInterval)
			continue
		case <-changed:
		case <-retry:
		}
		p.update()
	}
}

// update reads the approvals, and writes the first ones if there are none. While the store is out
// of reach, those that were last read stand.
func (p *Pin) update() {
	ctx, cancel := context.WithTimeout(p.ctx, storeTimeout)
	defer cancel()
	p.updating.Lock()
	defer p.updating.Unlock()
	latest, err := p.read(ctx)
	if first := p.first.Load(); err == nil && latest.version == 0 && first != nil {
		_, tools := latest.Split(*first)
		latest, err = p.write(ctx, latest, tools)
		if tool.CodeOf(err) == tool.Conflict {
			latest, err = p.read(ctx) // Another replica came first.
		}
	}
	known := p.Approvals()
	if err != nil {
		select {
		case p.failed <- struct{}{}:
		default: // A retry has been asked for already.
		}
		if known.version != 0 || known.Err != nil {
			return
		}
		latest = &Approvals{Err: err}
	}
	if latest.version != 0 {
		p.first.Store(nil)
	}
	if latest.version != known.version || latest.Err != nil || known.Err != nil {
		p.approvals.Store(latest)
		p.onChange()
	}
}

func (p *Pin) read(ctx context.Context) (*Approvals, error) {
	entry, err := p.store.Get(ctx, approvedPrefix+p.source)
	if err != nil || entry.Version == 0 {
		return &Approvals{}, err
	}
	var stored record
	if err := json.Unmarshal(entry.Value, &stored); err != nil {
		return nil, fmt.Errorf("the record %q is damaged: %w", entry.Key, err)
	}
	return &Approvals{digests: stored.Tools, version: entry.Version}, nil
}

// Approve approves tools as they are given, and leaves the others as they were.
func (p *Pin) Approve(ctx context.Context, tools []tool.Item) error {
	defer p.update()
	for {
		earlier, err := p.read(ctx)
		if err == nil {
			_, err = p.write(ctx, earlier, tools)
		}
		if tool.CodeOf(err) != tool.Conflict {
			return err
		}
	}
}

// write adds tools to the earlier approvals, if those are still the latest.
func (p *Pin) write(ctx context.Context, earlier *Approvals, tools []tool.Item) (*Approvals, error) {
	digests := map[string]string{}
	maps.Copy(digests, earlier.digests)
	var replaced []string
	for _, item := range tools {
		name := recordName(item.Name)
		digests[name] = Digest(item.JSON)
		if old := earlier.digests[name]; old != "" && old != digests[name] {
			replaced = append(replaced, p.definitionKey(old))
		}
	}
	if err := p.keepDefinitions(ctx, tools); err != nil {
		return nil, err
	}
	key := approvedPrefix + p.source
	encoded, _ := json.Marshal(record{Tools: digests}) // Strings always encode.
	version, err := p.store.Apply(ctx, store.Batch{
		If:  []store.Condition{{Key: key, Version: earlier.version}},
		Put: []store.Put{{Key: key, Value: encoded}},
	})
	if err != nil {
		return nil, err
	}
	for keys := range slices.Chunk(replaced, maxBatchKeys) {
		_, _ = p.store.Apply(ctx, store.Batch{Delete: keys}) // One that stays only takes room.
	}
	return &Approvals{digests: digests, version: version}, nil
}

func (p *Pin) keepDefinitions(ctx context.Context, tools []tool.Item) error {
	var batch store.Batch
	var size int
	kept := map[string]bool{}
	for _, item := range tools {
		normal, _ := normalize(item.JSON)
		key := p.definitionKey(Digest(item.JSON))
		if len(normal) > maxBatchBytes || kept[key] {
			continue
		}
		if len(batch.Put) == maxBatchKeys || size+len(normal) > maxBatchBytes {
			if _, err := p.store.Apply(ctx, batch); err != nil {
				return err
			}
			batch = store.Batch{}
			size = 0
		}
		batch.Put = append(batch.Put, store.Put{Key: key, Value: normal})
		size += len(normal)
		kept[key] = true
	}
	_, err := p.store.Apply(ctx, batch)
	return err
}

func (p *Pin) definitionKey(digest string) string { return definitionPrefix + p.source + "/" + digest }

// Approved returns the definition that was last approved for a tool, and whether one ever was.
// The definition is nil if it was too large to keep.
func (p *Pin) Approved(ctx context.Context, name string) (definition []byte, known bool, err error) {
	approvals := p.Approvals()
	digest, known := approvals.digests[recordName(name)]
	if !known {
		return nil, false, approvals.Err
	}
	entry, err := p.store.Get(ctx, p.definitionKey(digest))
	return entry.Value, true, err
}

// Forget deletes a source's approvals, so that the next definitions under its name count as the first.
func Forget(ctx context.Context, s store.Store, source string) error {
	if _, err := s.Apply(ctx, store.Batch{Delete: []string{approvedPrefix + source}}); err != nil {
		return err
	}
	return substore.Clear(ctx, s, definitionPrefix+source+"/")
}
