package plugins

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"maps"
	"os"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/meshlite/meshlite/internal/quota"
	"github.com/meshlite/meshlite/plugins/internal/diskcache"
	"github.com/meshlite/meshlite/plugins/internal/turns"
	"github.com/meshlite/meshlite/tool"
)

const (
	defaultIdleTime      = time.Minute
	defaultWatchInterval = 500 * time.Millisecond

	// closeTimeout is how long Close waits for compilations.
	closeTimeout = 10 * time.Second
)

// Options configure a [Host]. The zero value works.
type Options struct {
	// CacheDir keeps modules, their catalogues and compiled code, which makes later starts
	// quick. Whoever can write to it can run native code in this process. Empty means a
	// temporary folder, which [Host.Close] removes.
	CacheDir string

	// Limits bound the plugins. The host reads Message, PluginMemory, PluginTotalMemory,
	// PluginInstances, PluginModule and PluginDiskCache, and gives a module PluginCallTimeout
	// to list its tools. A zero field means its default.
	Limits tool.Limits

	// Log receives what guests print, and reports of reloads. Nil discards them.
	Log *slog.Logger

	// Pull fetches the module of a [Spec.Path] that starts with oci://. Package oci can do so.
	// If Pull is nil, such paths are refused.
	Pull func(ctx context.Context, reference string) ([]byte, error)

	// Bundler makes the module of a [Spec.Path] that is JavaScript or TypeScript. Package js has one.
	// If Bundler is nil, such paths are refused.
	Bundler *Bundler

	// idleTime is how long an unused instance, and then its compiled code, stays in memory.
	// watchInterval is how often a plugin's files are checked for changes. Only tests set them.
	idleTime, watchInterval time.Duration
}

// A Host holds what plugins share: compiled code, the processors, a budget of memory and a disk cache.
// It is safe for concurrent use.
type Host struct {
	options Options
	limits  tool.Limits // with the defaults filled in
	disk    *diskcache.Cache
	tempDir string // to remove at the end, if CacheDir was empty

	instanceMemory *memoryLedger
	cacheMemory    *quota.Budget // of all plugins' caches
	snapshotMemory *quota.Budget // of all JavaScript snapshots
	instanceCount  atomic.Int64
	runModules     runModules
	scheduler      turns.Scheduler

	compileSlots chan struct{} // a semaphore for compiling WASM to machine code
	loadSlots    chan struct{} // a semaphore for loading machine code from the disk cache
	buildSlots   chan struct{} // a semaphore for the go command
	compilations sync.WaitGroup

	stopSweeping context.CancelFunc
	stopped      chan struct{} // closed when the sweeper and all compilations have ended

	mu     sync.Mutex
	closed bool
	codes  map[string]*compiledCode   // by the module's digest
	pools  map[*instancePool]struct{} // those that hold compiled code
}

// NewHost returns a host, which must be closed.
func NewHost(options Options) (*Host, error) {
	options.Log = cmp.Or(options.Log, slog.New(slog.DiscardHandler))
	options.idleTime = cmp.Or(options.idleTime, defaultIdleTime)
	options.watchInterval = cmp.Or(options.watchInterval, defaultWatchInterval)
	limits := options.Limits.WithDefaults()
	h := &Host{
		options:        options,
		limits:         limits,
		instanceMemory: newMemoryLedger(limits.PluginTotalMemory),
		cacheMemory:    quota.NewBudget(limits.PluginTotalMemory / 8),
		snapshotMemory: quota.NewBudget(limits.PluginTotalMemory / 4),
		compileSlots:   make(chan struct{}, max(2, runtime.GOMAXPROCS(0)/2)),
		loadSlots:      make(chan struct{}, max(2, runtime.GOMAXPROCS(0))),
		buildSlots:     make(chan struct{}, 1),
		stopped:        make(chan struct{}),
		codes:          map[string]*compiledCode{},
		pools:          map[*instancePool]struct{}{},
	}
	if options.CacheDir == "" {
		var err error
		h.tempDir, err = os.MkdirTemp("", "meshlite-plugins-")
		if err != nil {
			return nil, fmt.Errorf("make the plugin cache: %w", err)
		}
	}
	h.disk = diskcache.Open(cmp.Or(options.CacheDir, h.tempDir), limits.PluginDiskCache, moduleEntryPrefix)
	ctx, cancel := context.WithCancel(context.Background())
	h.stopSweeping = cancel
	go h.sweep(ctx)
	return h, nil
}

// Close releases the host. Stop its plugins first. It waits up to ten seconds for any
// compilation under way, which cannot be interrupted.
func (h *Host) Close() error {
	h.mu.Lock()
	h.closed = true
	h.mu.Unlock()
	h.stopSweeping()
	h.scheduler.Close()
	select {
	case <-h.stopped:
	case <-time.After(closeTimeout):
	}
	return os.RemoveAll(h.tempDir)
}

// Stats say what the plugins of a [Host] hold at one moment.
type Stats struct {
	// Instances counts the WASM instances, both running and idle.
	Instances int `json:"instances"`

	// Memory is what those instances hold.
	Memory tool.Size `json:"memory"`

	// Compiled counts the modules whose code is in memory.
	Compiled int `json:"compiled"`
}

// Stats returns what the host's plugins hold. An instance is released after about a minute
// without use, and its compiled code after another. Those of hyper-mcp plugins and MCP
// servers stay, since they keep state in memory.
func (h *Host) Stats() Stats {
	h.mu.Lock()
	defer h.mu.Unlock()
	return Stats{
		Instances: int(h.instanceCount.Load()),
		Memory:    h.instanceMemory.used(),
		Compiled:  len(h.codes),
	}
}

// sweep releases what has been idle for long enough, until ctx ends.
func (h *Host) sweep(ctx context.Context) {
	defer close(h.stopped)
	idleTime := h.options.idleTime
	ticker := time.NewTicker(idleTime / 4)
	defer ticker.Stop()
	for {
		select {
		case now := <-ticker.C:
			h.runModules.dropUnusedSince(now.Add(-2 * idleTime))
			for _, pool := range h.poolsByLastUse() {
				if !pool.description.SingleInstance {
					pool.dropInstances(now.Add(-idleTime))
					pool.dropCode(now.Add(-2 * idleTime))
				}
			}
		case <-ctx.Done():
			h.runModules.dropUnusedSince(endOfTime)
			h.compilations.Wait()
			return
		}
	}
}

// poolsByLastUse returns the pools that hold compiled code, the least recently used first.
func (h *Host) poolsByLastUse() []*instancePool {
	return h.selectPoolsByLastUse(func(*instancePool) bool { return true })
}

func (h *Host) selectPoolsByLastUse(wanted func(*instancePool) bool) []*instancePool {
	h.mu.Lock()
	pools := slices.Collect(maps.Keys(h.pools))
	h.mu.Unlock()
	pools = slices.DeleteFunc(pools, func(pool *instancePool) bool { return !wanted(pool) })
	lastUse := make(map[*instancePool]time.Time, len(pools))
	for _, pool := range pools {
		lastUse[pool] = pool.lastUsed()
	}
	slices.SortFunc(pools, func(a, b *instancePool) int { return lastUse[a].Compare(lastUse[b]) })
	return pools
}

func (h *Host) addPool(pool *instancePool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.pools[pool] = struct{}{}
}

func (h *Host) removePool(pool *instancePool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	delete(h.pools, pool)
}
