package sdk

import (
	"runtime"
	"runtime/debug"
)

// WASM memory never shrinks, and Go lets 4 MB of garbage gather before it collects, which
// would double the size of each instance. A small heap is therefore collected sooner. One
// that outgrows smallHeap gets the usual pace back, since collecting it is no longer cheap.
const (
	smallHeap        = 2 << 20
	smallHeapPercent = 20
	usualPercent     = 100
)

func init() {
	debug.SetGCPercent(smallHeapPercent)
	watchHeap()
}

// watchHeap checks the heap after the next collection.
func watchHeap() {
	runtime.AddCleanup(new([32]byte), func(struct{}) {
		var stats runtime.MemStats
		if runtime.ReadMemStats(&stats); stats.NextGC > smallHeap {
			debug.SetGCPercent(usualPercent)
		} else {
			watchHeap()
		}
	}, struct{}{})
}
