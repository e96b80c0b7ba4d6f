package quota

import "sync/atomic"

// Slots bound the things that several holders have together, such as the tasks of all tenants.
// A holder gets one more only while it has fewer than are free. So one holder takes at most half, and
// leaves room for the next. Its methods are safe for concurrent use, and holders that ask at the same
// moment may each get the last slot. A nil Slots has no limit.
type Slots struct {
	limit int64
	used  atomic.Int64
}

// NewSlots returns limit slots, all free.
func NewSlots(limit int) *Slots { return &Slots{limit: int64(limit)} }

// HasRoom reports whether a holder that has held slots may have one more.
func (s *Slots) HasRoom(held int) bool {
	return s == nil || int64(held) < s.limit-s.used.Load()
}

// Add counts n more slots as used, or frees some if n is negative.
func (s *Slots) Add(n int) {
	if s != nil {
		s.used.Add(int64(n))
	}
}
