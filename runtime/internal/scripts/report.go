package scripts

// This file words how a script ended.

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/meshlite/meshlite/internal/rawjson"
	"github.com/meshlite/meshlite/tool"
)

const (
	noCalls = "No call had run."

	// maxListedCalls are listed one by one. The rest are counted by tool and status.
	maxListedCalls     = 50
	maxListedName      = 128
	maxListedArguments = 120
	maxStack           = 1024
	// maxThrown bounds the description of what a script threw.
	maxThrown = 16 << 10
)

// These are what the guest gives in the place of a value. See plugins/js/script/main.ts.
const (
	unparsedMark = "unparsed"
	noValueMark  = "undefined"
)

// placelessPattern matches the failures that may have no place, though the script threw no value of its own.
var placelessPattern = regexp.MustCompile(`^(?:\w+Error: |it waits for a promise)`)

// A callRecord is what a report says of one of a script's calls.
type callRecord struct {
	callLabel
	arguments string
	status    string
	// notRun says that the tool certainly did not run.
	notRun bool
	// interrupted says that the call was under way when it, or the script, ran out of time or was cancelled.
	interrupted bool
}

func newCallRecord(label callLabel, arguments json.RawMessage) *callRecord {
	label.Name = excerpt(label.Name, maxListedName)
	label.Stack = excerpt(label.Stack, maxStack)
	start := string(arguments[:min(len(arguments), maxListedArguments+1)])
	return &callRecord{callLabel: label, arguments: excerpt(start, maxListedArguments)}
}

func (c *callRecord) end(result tool.Result, err error) {
	failure, _ := errors.AsType[*tool.Error](err)
	switch {
	case failure != nil:
		c.notRun = failure.Outcome == tool.NotRun
		c.interrupted = failure.Code == tool.Cancelled || failure.Code == tool.Timeout
		c.status = fmt.Sprintf("%s, and may have run", failure.Code)
	case err != nil || result.IsError:
		c.status = "the tool failed"
	default:
		c.status = "ok"
	}
}

// reportLocked turns what the plugin gave into what the script's caller gets.
func (s *script) reportLocked(result tool.Result, err error) (tool.Result, error) {
	slices.SortFunc(s.calls, func(a, b *callRecord) int { return cmp.Compare(a.Number, b.Number) })
	switch {
	case s.stopped != nil:
		return tool.Result{}, s.withCallsLocked(s.stopped)
	case err != nil:
		return tool.Result{}, s.withCallsLocked(s.reword(err))
	case result.IsError:
		return s.failedResultLocked(result.Text()), nil
	}

	// The guest gives the numbers of the calls that it left under way, on the next line any mark, and then its value.
	unfinished, rest, _ := strings.Cut(result.Text(), "\n")
	mark, value, _ := strings.Cut(rest, "\n")
	if mark == unparsedMark {
		s.unparsed = len(s.calls) == 0 // A script can forge the mark, and must not be run twice.
		return s.failedResultLocked(value), nil
	}
	if tool.Size(len(value)+len(s.console)) > s.cfg.Limits.ScriptOutput {
		return tool.Result{}, s.withCallsLocked(s.tooMuchOutput())
	}
	texts := []string{value}
	if len(s.console) > 0 {
		texts = append(texts, s.consoleTextLocked())
	}
	if unfinished != "" {
		texts = append(texts, s.describeUnfinishedLocked(strings.Split(unfinished, ",")))
	}
	if mark == noValueMark && len(s.console) == 0 && s.source.definesFunction() {
		texts = append(texts, noValueAdvice)
	}
	return resultOf(texts), nil
}

func (s *script) failedResultLocked(thrown string) tool.Result {
	text := s.source.locate(thrown)
	if len(text) > maxThrown {
		text = excerpt(text, maxThrown) + s.placeOf("at", thrown)
	}
	line := s.source.firstLine(thrown)
	if line == 0 { // Only an Error has a stack trace.
		text += s.placeOf("at or after", s.lastPlace)
		if !placelessPattern.MatchString(thrown) {
			text += s.source.guessThrows()
		}
	}
	text += adviceFor(thrown, s.source.line(line))
	if strings.HasPrefix(thrown, "SyntaxError") && s.source.notStripped != "" {
		text += "\nThe script was read as JavaScript, not TypeScript: " + s.source.notStripped + "."
	}
	const withArguments = true
	texts := []string{text + "\n\n" + s.describeCallsLocked(withArguments)}
	if len(s.console) > 0 {
		texts = append(texts, s.consoleTextLocked())
	}
	result := resultOf(texts)
	return tool.Result{JSON: rawjson.Set(result.JSON, "isError", []byte("true")), IsError: true}
}

func (s *script) consoleTextLocked() string {
	return s.source.locatePrinted(strings.TrimSuffix(string(s.console), "\n"))
}

// placeOf returns a line to add to a text, which says where a stack trace begins, or "".
func (s *script) placeOf(preposition, stack string) string {
	line := s.source.firstLine(stack)
	if line == 0 {
		return ""
	}
	return fmt.Sprintf("\n    %s line %d", preposition, line)
}

// reword makes the plugin's failure the script's.
func (s *script) reword(err error) *tool.Error {
	original, ok := errors.AsType[*tool.Error](err)
	if !ok {
		return tool.Errorf(tool.Crashed, tool.Unknown, "the script failed: %w", err)
	}
	failure := *original
	switch {
	case strings.Contains(failure.Message, "its memory limit is"):
		return s.outOfMemory()
	case failure.Code == tool.Cancelled && s.cfg.Dispatcher.Draining():
		// The dispatcher would put the same in the place of the whole message, list and all.
		failure.Code = tool.Unavailable
		failure.Message = "the node stopped before the script finished"
	default:
		failure.Message = strings.Replace(failure.Message, "the plugin ", "the script ", 1)
	}
	return &failure
}

// withCallsLocked returns a failure with the script's place and its calls. The journal and traces
// keep such a message, so it quotes no code, arguments or output. See [WithConsole].
func (s *script) withCallsLocked(cause *tool.Error) *tool.Error {
	failure := *cause
	// The engine interrupts a loop at its head, which has no place of its own unless it has a condition.
	place := s.placeOf("at or after", s.thrown)
	for _, call := range s.calls {
		if place == "" && call.interrupted {
			place = s.placeOf("at", call.Stack)
		}
	}
	place = cmp.Or(place, s.placeOf("at or after", s.lastPlace))
	const withArguments = false
	failure.Message += place + "\n\n" + s.describeCallsLocked(withArguments) + failureEnd
	if len(s.console) > 0 {
		failure.Cause = newPrinted(s.consoleTextLocked(), failure.Cause)
	}
	if len(s.calls) > 0 {
		failure.Outcome = tool.Unknown
	}
	return &failure
}

// describeCallsLocked lists the calls that have run, or may have.
func (s *script) describeCallsLocked(withArguments bool) string {
	ran := slices.DeleteFunc(slices.Clone(s.calls), func(call *callRecord) bool { return call.notRun })
	if len(ran) == 0 {
		return noCalls
	}
	return "Calls that had already run:\n" + s.listCalls(ran, withArguments)
}

func (s *script) listCalls(calls []*callRecord, withArguments bool) string {
	listed := calls[:min(len(calls), maxListedCalls)]
	var lines []string
	for _, call := range listed {
		text := fmt.Sprintf("%d. %s", call.Number, call.Name)
		if withArguments {
			text += " " + call.arguments
		}
		if line := s.source.firstLine(call.Stack); line > 0 {
			text += fmt.Sprintf(" (line %d)", line)
		}
		lines = append(lines, text+": "+call.status)
	}
	counts := map[string]int{}
	for _, call := range calls[len(listed):] {
		counts[call.Name+": "+call.status]++
	}
	for _, kind := range slices.Sorted(maps.Keys(counts)) {
		lines = append(lines, fmt.Sprintf("and %d more of %s", counts[kind], kind))
	}
	return strings.Join(lines, "\n")
}

// describeUnfinishedLocked warns of the calls, by their numbers, that a script did not wait for.
func (s *script) describeUnfinishedLocked(numbers []string) string {
	begun := slices.DeleteFunc(slices.Clone(s.calls), func(call *callRecord) bool {
		return call.notRun || !slices.Contains(numbers, strconv.Itoa(call.Number))
	})
	text := fmt.Sprintf("The script returned without waiting for %d of its calls, which were cancelled. ", len(numbers))
	if len(begun) == 0 {
		return text + "None of them had begun: a call needs await."
	}
	const withArguments = true
	return text + "These had begun:\n" + s.listCalls(begun, withArguments)
}

// resultOf returns a result with a piece of content for each text.
func resultOf(texts []string) tool.Result {
	out := []byte(`{"content":[`)
	for i, text := range texts {
		if i > 0 {
			out = append(out, ',')
		}
		out = rawjson.AppendString(append(out, `{"type":"text","text":`...), text)
		out = append(out, '}')
	}
	return tool.Result{JSON: append(out, "]}"...)}
}
