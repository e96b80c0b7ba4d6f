package scripts

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"

	"github.com/meshlite/meshlite/internal/scripting"
	"github.com/meshlite/meshlite/tool"
)

// These make a function of a script's text. The script starts on the first line, so its lines keep their numbers.
const (
	functionStart = "(async function () {"
	functionEnd   = "\n})"
)

const (
	// maxQuotedLine bounds the line of a script that a failure quotes.
	maxQuotedLine = 160
	// maxQuotedFrames is more than an error and its causes have. A script can forge any number, and
	// each takes a search of its text.
	maxQuotedFrames = 64
	// maxGuesses bounds the lines that are offered for a value with no stack trace.
	maxGuesses = 3
)

// A source is a script as it was written, and as the engine gets it.
type source struct {
	written string
	// javaScript evaluates to the function.
	javaScript string
	// lineOf returns the written line of a place in javaScript, or 0 if there is none.
	lineOf func(line, column int) int
	// notStripped says why javaScript still has any types that were written, or is empty.
	notStripped string
}

// A syntaxError is a fault in a script's text.
type syntaxError struct{ text string }

func (e *syntaxError) Error() string { return e.text }

// lineBreaks leaves one way to end a line, so that all who count lines agree. JavaScript does the
// same within a template literal.
var lineBreaks = strings.NewReplacer("\r\n", "\n", "\r", "\n")

// markdownFence matches the fence that models often put around code. No script that works looks like that.
var markdownFence = regexp.MustCompile("^(\\s*)```\\w*[ \t]*(\n(?s:.*))```\\s*$")

// typeArguments matches a call such as "new Set<string>(list)", which JavaScript would take for two comparisons.
var typeArguments = regexp.MustCompile(`[\w$\])]<[^()]*[^()=]>\(`)

// newSource returns a script as JavaScript.
func newSource(code string) *source {
	code = lineBreaks.Replace(strings.TrimPrefix(code, "\ufeff"))
	if rest, isExecutable := strings.CutPrefix(code, "#!"); isExecutable {
		code = "//" + rest
	}
	if fenced := markdownFence.FindStringSubmatch(code); fenced != nil {
		code = fenced[1] + fenced[2]
	}
	return &source{
		written:    code,
		javaScript: functionStart + code + functionEnd,
		lineOf:     func(line, _ int) int { return line },
	}
}

// hasTypeArguments reports whether the script may be TypeScript that also parses as JavaScript.
func (s *source) hasTypeArguments() bool {
	return strings.Contains(s.written, ">(") && typeArguments.MatchString(s.written)
}

// stripTypes reads the script as TypeScript. If its text is at fault, the error is a [*syntaxError].
func (s *source) stripTypes(ctx context.Context, bundler scripting.Toolchain) error {
	stripped, err := bundler.StripTypes(ctx, s.javaScript)
	failure, _ := errors.AsType[*tool.Error](err)
	switch {
	case err == nil && stripped.Fault != "":
		return &syntaxError{s.describeFault(stripped.Fault, stripped.FaultLine)}
	case err == nil:
		s.javaScript = stripped.Code
		s.lineOf = stripped.LineOf
	case failure != nil && failure.Code == tool.TooLarge:
		s.notStripped = failure.Message
	default:
		return err
	}
	return nil
}

func (s *source) describeFault(fault string, line int) string {
	lastLine := strings.Count(strings.TrimRight(s.written, "\n"), "\n") + 1
	if line > lastLine {
		// The parser has reached functionEnd, which the author has never seen.
		fault = "the script ends too soon, or its brackets do not match"
		line = lastLine
	}
	text := fmt.Sprintf("SyntaxError: %s\n    at %s", fault, s.quoteLine(line))
	return text + adviceFor(text, s.line(line))
}

// line returns the text of a line, counted from 1, or "".
func (s *source) line(number int) string {
	for line := range strings.Lines(s.written) {
		number--
		if number == 0 {
			return strings.TrimSpace(line)
		}
	}
	return ""
}

// quoteLine returns a line's number and its text.
func (s *source) quoteLine(number int) string {
	text := s.line(number)
	if text == "" {
		return fmt.Sprintf("line %d", number)
	}
	return fmt.Sprintf("line %d: %s", number, excerpt(text, maxQuotedLine))
}

// framePattern matches a line of a stack trace that is in evaluated code, with its line and column.
var framePattern = regexp.MustCompile(`(?m)^ +at (?:.* \()?<input>:(\d{1,9}):(\d{1,9})\)?$`)

// firstLine returns the written line of the first frame of a stack trace that is the script's, or 0.
func (s *source) firstLine(stack string) int {
	match := framePattern.FindStringSubmatch(stack)
	if match == nil {
		return 0
	}
	line, _ := strconv.Atoi(match[1]) // The pattern matches only numbers.
	column, _ := strconv.Atoi(match[2])
	return s.lineOf(line, column)
}

// locate rewrites the stack traces in a text in terms of the written lines.
func (s *source) locate(text string) string {
	var lines []string
	frames := 0
	for _, line := range strings.Split(text, "\n") {
		if framePattern.MatchString(line) {
			frames++
			if frames > maxQuotedFrames {
				continue
			}
			number := s.firstLine(line)
			line = "    at " + s.quoteLine(number)
			if number == 0 || len(lines) > 0 && line == lines[len(lines)-1] {
				continue
			}
		}
		lines = append(lines, line)
	}
	return strings.Join(lines, "\n")
}

// printedFramePattern is framePattern for the console, where more of a value may follow a frame.
var printedFramePattern = regexp.MustCompile(`(?m)^( +at (?:.* \()?)(<input>:\d{1,9}:\d{1,9})`)

// locatePrinted gives the frames in console output their written lines. It quotes none, since the output has a limit.
func (s *source) locatePrinted(text string) string {
	return printedFramePattern.ReplaceAllStringFunc(text, func(frame string) string {
		match := printedFramePattern.FindStringSubmatch(frame)
		number := s.firstLine(" at " + match[2])
		if number == 0 {
			return match[1] + "an unknown line"
		}
		return fmt.Sprintf("%sline %d", match[1], number)
	})
}

var (
	throwPattern      = regexp.MustCompile(`\bthrow\b|\breject\(`)
	throwErrorPattern = regexp.MustCompile(`(?:\bthrow |\breject\()(?:new )?\w*Error\(`)
)

// guessThrows returns lines to add to a text, which quote where the script may throw what is not an Error.
func (s *source) guessThrows() string {
	var guesses []string
	number := 0
	for line := range strings.Lines(s.written) {
		number++
		if throwPattern.MatchString(throwErrorPattern.ReplaceAllString(line, "")) {
			guesses = append(guesses, "\n    perhaps at "+s.quoteLine(number))
		}
		if len(guesses) > maxGuesses {
			return ""
		}
	}
	return strings.Join(guesses, "")
}

// excerpt cuts text to about size bytes, and marks the cut.
func excerpt(text string, size int) string {
	if len(text) <= size {
		return text
	}
	return strings.ToValidUTF8(text[:size], "") + "…"
}
