package scripts

// This file takes the console output of a script that was stopped past the journal, to its caller alone.

import (
	"errors"
	"strings"

	"github.com/meshlite/meshlite/tool"
)

const (
	// failureEnd ends a failure's message. The code and the outcome follow, and must not seem to be those of the last call.
	failureEnd = "\n\nThe script failed"
	// maxLastPrinted bounds the console output that a failure quotes.
	maxLastPrinted = 4 << 10
)

// printed is the cause of a failure that has console output. Nothing records a cause.
type printed struct {
	last  string
	cause error
}

func newPrinted(console string, cause error) *printed {
	if len(console) > maxLastPrinted {
		console = "…" + strings.ToValidUTF8(console[len(console)-maxLastPrinted:], "")
	}
	return &printed{last: console, cause: cause}
}

func (*printed) Error() string { return "the script was stopped" }

func (p *printed) Unwrap() error { return p.cause }

// WithConsole adds to the failure of a script the last of what it printed. It leaves any other error as it is.
func WithConsole(err error) error {
	original, ok := errors.AsType[*tool.Error](err)
	if !ok {
		return err
	}
	output, ok := errors.AsType[*printed](original.Cause)
	if !ok {
		return err
	}
	failure := *original
	failure.Message = strings.TrimSuffix(failure.Message, failureEnd) + "\n\nIt had printed:\n" + output.last + failureEnd
	failure.Cause = output.cause
	return &failure
}
