package tasks

import (
	"encoding/json"
	"strconv"
)

// ProgressText returns a task's status message for the params of a progress notification. That is
// their own message, or else their numbers. It is empty if they have neither.
func ProgressText(params json.RawMessage) string {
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
