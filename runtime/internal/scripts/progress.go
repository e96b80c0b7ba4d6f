package scripts

import (
	"encoding/json"
	"sync"

	"github.com/meshlite/meshlite/tool"
)

// A progressSum is a script's progress, which is that of all its calls together. MCP requires the
// progress of one request to rise, and each call's own starts again.
type progressSum struct {
	mu          sync.Mutex
	done, total float64
	// withoutTotal counts the calls that have reported progress and no total.
	withoutTotal int
	reported     bool
}

// A callBack is the [tool.Back] of one of a script's calls. It passes everything on to the script's caller.
type callBack struct {
	tool.Back
	sum *progressSum
	// last is this call's part of sum, or nil. The lock of sum guards it.
	last *progress
}

type progress struct {
	Progress float64 `json:"progress"`
	Total    float64 `json:"total,omitempty"`
	Message  string  `json:"message,omitempty"`
}

func (b *callBack) Notify(method tool.Method, params json.RawMessage) {
	if method != tool.Progress {
		b.Back.Notify(method, params)
		return
	}
	var next progress
	if err := json.Unmarshal(params, &next); err != nil {
		return
	}
	sum := b.sum
	sum.mu.Lock()
	defer sum.mu.Unlock()
	before := sum.done
	if b.last != nil {
		next.Progress = max(next.Progress, b.last.Progress)
		sum.addLocked(b.last, -1)
	}
	next.Progress = max(next.Progress, 0)
	b.last = &next
	sum.addLocked(&next, 1)
	if sum.reported && sum.done <= before {
		return
	}
	sum.reported = true
	whole := progress{Progress: sum.done, Message: next.Message}
	if sum.withoutTotal == 0 {
		whole.Total = sum.total
	}
	if params, err := json.Marshal(whole); err == nil { // A sum can be infinite, which has no JSON form.
		b.Back.Notify(tool.Progress, params)
	}
}

// addLocked adds a call's progress to the sum, or with a sign of -1 takes it away.
func (s *progressSum) addLocked(part *progress, sign int) {
	s.done += float64(sign) * part.Progress
	s.total += float64(sign) * part.Total
	if part.Total == 0 {
		s.withoutTotal += sign
	}
}
