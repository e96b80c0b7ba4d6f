package tasks

import (
	"encoding/json"
	"strconv"

	"github.com/meshlite/meshlite/tool"
)

// ProgressText returns a task's status message for a notification of progress. That is its own
// message, or else its numbers. It is empty if it has neither, and for any other notification.
func ProgressText(method tool.Method, params json.RawMessage) string {
	if method != tool.Progress {
		return ""
	}
	var p struct {
		Progress, Total float64
		Message         string
	}
	_ = json.Unmarshal(params, &p) // A member of the wrong type counts as absent.
	switch {
	case p.Message != "":
		return p.Message
	case p.Total > 0:
		return formatNumber(p.Progress) + " of " + formatNumber(p.Total)
	case p.Progress > 0:
		return formatNumber(p.Progress) + " so far"
	default:
		return ""
	}
}

func formatNumber(n float64) string { return strconv.FormatFloat(n, 'g', 12, 64) }
