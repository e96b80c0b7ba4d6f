package plugins

import (
	"sync"
	"time"

	"github.com/meshlite/meshlite/tool"
)

// A memoryHolder is a group, or else a plugin that is in none. A plugin goes by its name, so that
// its versions count together.
type memoryHolder struct {
	group  *Group
	plugin string
}

func (p *Plugin) memoryHolder() memoryHolder {
	if p.spec.Group != nil {
		return memoryHolder{group: p.spec.Group}
	}
	return memoryHolder{plugin: p.name}
}

// exceedsQuota reports whether the holder is a group that may not hold so much.
func (h memoryHolder) exceedsQuota(size tool.Size) bool {
	if h.group == nil {
		return false
	}
	limit := tool.Size(h.group.memoryLimit.Load())
	return limit > 0 && size > limit
}

// A memoryLedger counts what the instances of each holder have of limits.pluginTotalMemory.
//
// A holder may have three quarters of what the others leave. So one that is alone can use most
// of the memory, and however many are greedy, each leaves room for a smaller one.
// The exception is a holder's only instance, which may have all that the others leave.
type memoryLedger struct {
	limit tool.Size

	mu    sync.Mutex
	total tool.Size
	held  map[memoryHolder]tool.Size
	// namesHidden is set once the host has a group, whose owner could be shown any plugin's refusal.
	namesHidden bool
}

func newMemoryLedger(limit tool.Size) *memoryLedger {
	return &memoryLedger{limit: limit, held: map[memoryHolder]tool.Size{}}
}

func (l *memoryLedger) hideNames() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.namesHidden = true
}

// shareOf returns how much a plugin may hold of the memory that others leave.
func shareOf(left tool.Size, onlyInstance bool) tool.Size {
	if onlyInstance {
		return left
	}
	return left - left/4
}

// take reserves memory for an instance that already holds own, or reports false if that would be
// more than its holder's share or quota.
func (l *memoryLedger) take(holder memoryHolder, own, size tool.Size) bool {
	if size == 0 {
		return true // Even a holder that others have since pushed over its share may ask for nothing.
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	held := l.held[holder]
	if holder.exceedsQuota(held+size) || held+size > shareOf(l.limit-l.total+held, held == own) {
		return false
	}
	l.held[holder] = held + size
	l.total += size
	return true
}

// release undoes take.
func (l *memoryLedger) release(holder memoryHolder, size tool.Size) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.total -= size
	held := l.held[holder] - size
	if held == 0 {
		delete(l.held, holder)
		return
	}
	l.held[holder] = held
}

func (l *memoryLedger) used() tool.Size {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.total
}

// couldFit reports whether take would succeed if the others held nothing.
func (l *memoryLedger) couldFit(holder memoryHolder, own, size tool.Size) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	held := l.held[holder]
	return !holder.exceedsQuota(held+size) && held+size <= shareOf(l.limit, held == own)
}

func (l *memoryLedger) heldBy(holder memoryHolder) tool.Size {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.held[holder]
}

// refusal returns the error for a take that failed. Where it may, it blames the plugin that wants the most.
func (l *memoryLedger) refusal(holder memoryHolder, own, size tool.Size) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	held := l.held[holder]
	if holder.exceedsQuota(held + size) {
		return tool.Errorf(tool.Overloaded, tool.NotRun, "the instances would hold %s, and their quota of memory is %s",
			held+size, tool.Size(holder.group.memoryLimit.Load()))
	}
	if l.namesHidden {
		return tool.Errorf(tool.Overloaded, tool.NotRun,
			"the instances would hold %s, which is more than their share of the memory for all plugins (limits.pluginTotalMemory)", held+size)
	}
	plugin := holder.plugin
	largest, most := plugin, held+size
	for other, otherHeld := range l.held {
		if otherHeld > most {
			largest, most = other.plugin, otherHeld
		}
	}
	if largest != plugin {
		return tool.Errorf(tool.Overloaded, tool.NotRun,
			"other plugins hold %s of the %s for all (limits.pluginTotalMemory), and %q holds the most, %s",
			l.total-held, l.limit, largest, most)
	}
	if held == own {
		return tool.Errorf(tool.Overloaded, tool.NotRun,
			"an instance of %q would hold %s, and the other plugins leave %s of %s (limits.pluginTotalMemory)",
			plugin, most, l.limit-l.total+held, l.limit)
	}
	return tool.Errorf(tool.Overloaded, tool.NotRun,
		"the instances of %q would hold %s, and one plugin may hold only three quarters of what the others leave of %s (limits.pluginTotalMemory)",
		plugin, most, l.limit)
}

// An instanceBudget is one instance's part of the memory that all of a host's instances share.
// When it is spent, idle instances are closed to make room.
type instanceBudget struct {
	plugin *Plugin
	held   tool.Size
}

func (b *instanceBudget) Take(n int) error {
	if err := b.reserve(tool.Size(n)); err != nil {
		return err
	}
	b.held += tool.Size(n)
	return nil
}

func (b *instanceBudget) reserve(size tool.Size) error {
	host, holder := b.plugin.host, b.plugin.memoryHolder()
	ledger := host.instanceMemory
	if ledger.take(holder, b.held, size) {
		return nil
	}
	for _, pool := range host.poolsByLastUse() {
		// Others keep their instances unless to close them could help.
		if pool.plugin.memoryHolder() != holder && !ledger.couldFit(holder, b.held, size) {
			continue
		}
		pool.dropInstances(time.Now())
		if ledger.take(holder, b.held, size) {
			return nil
		}
	}
	return ledger.refusal(holder, b.held, size)
}

func (b *instanceBudget) Release(n int) {
	b.held -= tool.Size(n)
	b.plugin.host.instanceMemory.release(b.plugin.memoryHolder(), tool.Size(n))
}
