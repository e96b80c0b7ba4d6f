package runtime

import (
	"cmp"
	"math/bits"
	"slices"
	"sync"
	"time"

	"github.com/meshlite/meshlite/runtime/internal/dispatch"
	"github.com/meshlite/meshlite/tool"
)

// maxCountedSources bounds the sources that are counted apart, since peers choose their own names.
const maxCountedSources = 256

var latencyBounds = [...]time.Duration{
	100 * time.Microsecond, 500 * time.Microsecond, time.Millisecond, 5 * time.Millisecond, 10 * time.Millisecond,
	50 * time.Millisecond, 100 * time.Millisecond, 500 * time.Millisecond, time.Second, 5 * time.Second,
	10 * time.Second, 30 * time.Second, time.Minute, 5 * time.Minute,
}

// Metrics are a node's counters since it started.
type Metrics struct {
	// LatencyBounds are the upper bounds of the buckets in each source's Latency.
	LatencyBounds []time.Duration `json:"latencyBounds"`
	Sources       []SourceMetrics `json:"sources"`
	// Durations is a histogram of all calls that is fine enough for percentiles. It has the buckets
	// that are not empty, the quickest first.
	Durations []DurationBucket `json:"durations"`
	// JournalDropped counts the calls that the journal had no room for.
	JournalDropped uint64 `json:"journalDropped"`
	// LogDropped counts the entries that were dropped because the log was blocked or too slow.
	LogDropped uint64        `json:"logDropped"`
	StoreSize  tool.Size     `json:"storeSize"`
	Plugins    PluginMetrics `json:"plugins"`
}

// SourceMetrics count the calls that ended at one source. Those that reached none are
// under empty names, and those past the first 256 sources under the source "*".
type SourceMetrics struct {
	Node   string `json:"node"`
	Source string `json:"source"`
	// Calls are by the Status of a [CallRecord].
	Calls map[string]uint64 `json:"calls"`
	// Latency has a count for each of the bounds, and one more for slower calls. Time is their sum.
	Latency []uint64      `json:"latency"`
	Time    time.Duration `json:"time"`
	// InputTokens and OutputTokens are zero unless the source is a model.
	InputTokens  uint64 `json:"inputTokens,omitempty"`
	OutputTokens uint64 `json:"outputTokens,omitempty"`
}

// A DurationBucket counts calls that took about as long as each other: at least Min, and within
// a sixteenth of it. Time is their sum.
type DurationBucket struct {
	Min   time.Duration `json:"min"`
	Calls uint64        `json:"calls"`
	Time  time.Duration `json:"time"`
}

// Metrics returns the node's counters.
func (n *Node) Metrics() Metrics {
	metrics := Metrics{
		LatencyBounds: slices.Clone(latencyBounds[:]),
		Sources:       n.records.counts.snapshot(),
		Durations:     n.records.counts.durationBuckets(),
		LogDropped:    n.logQueue.Dropped(),
		StoreSize:     n.local.Size(),
	}
	metrics.Plugins = n.plugins.host.Stats()
	if n.records.journal != nil {
		metrics.JournalDropped = n.records.journal.Dropped()
	}
	return metrics
}

// A sourceKey names a source, on this node or another.
type sourceKey struct{ node, source string }

// overflowKey stands for all the sources past maxCountedSources.
var overflowKey = sourceKey{source: "*"}

// callCounts counts the calls that have ended, by source.
type callCounts struct {
	mu        sync.Mutex
	sources   map[sourceKey]*sourceCounts
	durations durationHistogram

	// last caches the counts of lastKey. Calls in a row mostly go to one source, and
	// comparing its names is quicker than hashing them.
	lastKey sourceKey
	last    *sourceCounts
}

type sourceCounts struct {
	statuses [len(callStatuses)]uint64
	latency  [len(latencyBounds) + 1]uint64
	time     time.Duration

	inputTokens, outputTokens uint64
}

// callStatuses ends with the one for any code that this version does not know.
var callStatuses = [...]tool.Code{
	dispatch.OK, dispatch.ToolError, dispatch.RPCError, tool.NotFound, tool.Invalid, tool.Denied, tool.Unavailable,
	tool.Timeout, tool.Cancelled, tool.TooLarge, tool.Overloaded, tool.Crashed, tool.Protocol, tool.Conflict, "other",
}

func (c *callCounts) add(r *dispatch.Record) {
	status := slices.Index(callStatuses[:], tool.Code(r.Status))
	if status < 0 {
		status = len(callStatuses) - 1
	}
	bucket, _ := slices.BinarySearch(latencyBounds[:], r.Duration)

	c.mu.Lock()
	defer c.mu.Unlock()
	key := sourceKey{node: r.Node, source: r.Source}
	if c.last == nil || key != c.lastKey {
		c.lastKey = key
		c.last = c.countsForLocked(key)
	}
	c.last.statuses[status]++
	c.last.latency[bucket]++
	c.last.time += r.Duration
	c.durations.add(r.Duration)
	c.last.inputTokens += uint64(r.Tokens.Input)
	c.last.outputTokens += uint64(r.Tokens.Output)
}

func (c *callCounts) countsForLocked(key sourceKey) *sourceCounts {
	if counts := c.sources[key]; counts != nil {
		return counts
	}
	if len(c.sources) >= maxCountedSources && key != overflowKey {
		return c.countsForLocked(overflowKey)
	}
	if c.sources == nil {
		c.sources = map[sourceKey]*sourceCounts{}
	}
	c.sources[key] = &sourceCounts{}
	return c.sources[key]
}

func (c *callCounts) snapshot() (all []SourceMetrics) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for key, counts := range c.sources {
		m := SourceMetrics{
			Node:         key.node,
			Source:       key.source,
			Calls:        map[string]uint64{},
			Latency:      slices.Clone(counts.latency[:]),
			Time:         counts.time,
			InputTokens:  counts.inputTokens,
			OutputTokens: counts.outputTokens,
		}
		for i, count := range counts.statuses {
			if count > 0 {
				m.Calls[string(callStatuses[i])] = count
			}
		}
		all = append(all, m)
	}
	slices.SortFunc(all, func(a, b SourceMetrics) int {
		return cmp.Or(cmp.Compare(a.Node, b.Node), cmp.Compare(a.Source, b.Source))
	})
	return all
}

func (c *callCounts) durationBuckets() []DurationBucket {
	c.mu.Lock()
	defer c.mu.Unlock()
	buckets := []DurationBucket{}
	for _, octave := range c.durations {
		if octave == nil {
			continue
		}
		for _, bucket := range octave {
			if bucket.Calls > 0 {
				buckets = append(buckets, bucket)
			}
		}
	}
	return buckets
}

const bucketsPerOctave = 16

// A durationHistogram splits each doubling of a duration into equal buckets. An octave is allocated
// when it is first used, since each tenant has a histogram too.
type durationHistogram [64]*[bucketsPerOctave]DurationBucket

func (h *durationHistogram) add(d time.Duration) {
	d = max(d, bucketsPerOctave)
	shift := bits.Len64(uint64(d) / (2 * bucketsPerOctave))
	if h[shift] == nil {
		h[shift] = new([bucketsPerOctave]DurationBucket)
	}
	bucket := &h[shift][d>>shift-bucketsPerOctave]
	bucket.Min = d >> shift << shift
	bucket.Calls++
	bucket.Time += d
}
