// Package quota bounds the bytes that the parts of a node hold together.
package quota

import (
	"sync/atomic"

	"github.com/meshlite/meshlite/tool"
)

// A Budget counts the bytes that transports hold for calls. A nil Budget has no limit.
type Budget struct {
	limit int64
	used  atomic.Int64
}

// NewBudget returns a budget of limit bytes.
func NewBudget(limit tool.Size) *Budget { return &Budget{limit: int64(limit)} }

// Take reserves n bytes, or reports that they do not fit.
func (b *Budget) Take(n int) bool {
	for b != nil {
		used := b.used.Load()
		if used+int64(n) > b.limit {
			return false
		}
		if b.used.CompareAndSwap(used, used+int64(n)) {
			break
		}
	}
	return true
}

// Release gives back n bytes that Take reserved.
func (b *Budget) Release(n int) {
	if b != nil {
		b.used.Add(-int64(n))
	}
}

// Used returns the bytes reserved now.
func (b *Budget) Used() tool.Size {
	if b == nil {
		return 0
	}
	return tool.Size(b.used.Load())
}
