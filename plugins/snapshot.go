package plugins

// To load a bundle can take a hundred times as long as a call. So the first instance's memory is
// kept once it has loaded, and later instances start as copies of that.
//
// A bundle that read nothing while it loaded, not even the clock, has one snapshot for everyone.
// Any other has one for each plugin, and none for runs, which must get the same readings in a replay.

import (
	"context"
	"sync"
	"sync/atomic"

	"github.com/tetratelabs/wazero/api"

	"github.com/meshlite/meshlite/internal/quota"
	"github.com/meshlite/meshlite/plugins/internal/linearmemory"
	"github.com/meshlite/meshlite/plugins/internal/quickjs"
	"github.com/meshlite/meshlite/tool"
)

// A snapshot is an engine that has just loaded its bundle.
type snapshot struct {
	image *linearmemory.Image
	size  uint32
	state quickjs.State
	// budgets are those that its size is taken from.
	budgets []*quota.Budget
}

// takeSnapshot copies a guest's memory. It returns nil if the host, or the plugin's group, has no
// room for one more snapshot.
func (p *Plugin) takeSnapshot(memory api.Memory, state quickjs.State) *snapshot {
	budgets := []*quota.Budget{p.host.snapshotMemory}
	if group := p.spec.Group; group != nil {
		budgets = append(budgets, group.snapshotMemory)
	}
	taken := &snapshot{size: memory.Size(), state: state}
	for _, budget := range budgets {
		if !budget.Take(int(taken.size)) {
			taken.close()
			return nil
		}
		taken.budgets = append(taken.budgets, budget)
	}
	taken.image = linearmemory.CopyImage(guestBytes(memory, 0, uint64(taken.size)))
	return taken
}

func (s *snapshot) close() {
	if s.image != nil {
		s.image.Close()
	}
	for _, budget := range s.budgets {
		budget.Release(int(s.size))
	}
}

// A snapshotSlot holds a snapshot once there is one. The zero value is empty.
type snapshotSlot struct {
	snapshot atomic.Pointer[snapshot]
	// unusable says that the bundle is not the same for all who share the slot, or that there was
	// no room for its snapshot. Instances then load it side by side.
	unusable atomic.Bool

	mu      sync.Mutex
	loading chan struct{} // closed when the instance that is loading for the slot has ended, or nil
}

// await returns the slot's snapshot. If there is none, and could be one, it returns a function that
// the caller calls when it has loaded the bundle. Others wait until then.
func (s *snapshotSlot) await(ctx context.Context) (found *snapshot, loaded func()) {
	for ctx.Err() == nil {
		s.mu.Lock()
		found = s.snapshot.Load()
		if found != nil || s.unusable.Load() {
			s.mu.Unlock()
			return found, nil
		}
		other := s.loading
		if other == nil {
			s.loading = make(chan struct{})
			s.mu.Unlock()
			return nil, s.endLoading
		}
		s.mu.Unlock()
		select {
		case <-other:
		case <-ctx.Done():
		}
	}
	return nil, nil
}

func (s *snapshotSlot) endLoading() {
	s.mu.Lock()
	defer s.mu.Unlock()
	close(s.loading)
	s.loading = nil
}

// fill keeps a snapshot, unless the slot has one. Nil says that there was no room for it.
func (s *snapshotSlot) fill(taken *snapshot) {
	switch {
	case taken == nil:
		s.unusable.Store(true)
	case !s.snapshot.CompareAndSwap(nil, taken):
		taken.close()
	}
}

// size returns the memory that the slot holds.
func (s *snapshotSlot) size() tool.Size {
	if held := s.snapshot.Load(); held != nil {
		return tool.Size(held.size)
	}
	return 0
}

// clear frees the snapshot. No instance may be starting from it.
func (s *snapshotSlot) clear() {
	if held := s.snapshot.Swap(nil); held != nil {
		held.close()
	}
	s.unusable.Store(false)
}

// restoreOrLoad makes the instance a copy of a snapshot, or else loads the bundle and leaves one.
func (d *jsDriver) restoreOrLoad(ctx context.Context, module api.Module) error {
	inst := d.instance
	shared := &inst.code.js.shared
	slot := shared
	inst.turn.Pause()
	found, loaded := slot.await(ctx)
	if found == nil && loaded == nil && inst.ownSnapshot != nil {
		slot = inst.ownSnapshot
		found, loaded = slot.await(ctx)
	}
	inst.turn.Resume()
	if found != nil {
		return d.restore(module, found)
	}
	if loaded != nil {
		defer loaded()
	}

	if err := d.load(ctx, module); err != nil {
		return err
	}
	state := d.vm.Settle(ctx)
	if d.observed {
		shared.unusable.Store(true)
		slot = inst.ownSnapshot
	}
	if loaded != nil && slot != nil {
		slot.fill(inst.plugin.takeSnapshot(module.Memory(), state))
	}
	return nil
}

func (d *jsDriver) restore(module api.Module, from *snapshot) error {
	memory := module.Memory()
	memory.Grow((from.size - memory.Size()) / uint32(pageSize))
	d.instance.invocation.stopIfRefusedMemory()
	d.vm.Restore(module, from.state)
	return from.image.LoadInto(guestBytes(memory, 0, uint64(from.size)))
}
