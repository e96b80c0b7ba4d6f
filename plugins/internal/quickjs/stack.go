package quickjs

import (
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/go-sourcemap/sourcemap"

	"github.com/meshlite/meshlite/internal/rawjson"
)

const (
	// maxSourceMap bounds the source maps that are parsed, which then take several times their size.
	maxSourceMap = 8 << 20
	// maxUnmappedLines is about how many lines a bundle may have inside its strings and comments.
	maxUnmappedLines = 1 << 16
	// maxSourceName is how much is kept of the end of a file's name, which each frame repeats.
	maxSourceName = 512
	// maxStack bounds the text of a stack trace that is looked at, and maxFrames the frames that are kept.
	maxStack  = 16 << 10
	maxFrames = 10
)

// framePattern matches a line of a stack trace, with its function, file, line and column.
var framePattern = regexp.MustCompile(`(?m)^\s*at (?:(.*) \()?([^()\s]+):(\d{1,9}):(\d{1,9})\)?$`)

// jsonFramePattern matches the frame that JSON.parse adds for the place in its text. That has the
// same file name as a script has.
var jsonFramePattern = regexp.MustCompile(`(?m)^ *at <input>:\d+:\d+\n *at parse \(native\)$`)

// A Locator rewrites the stack traces of one bundle. It is safe for concurrent use.
type Locator struct {
	// sourceMap returns nil if the bundle has none that can be used.
	sourceMap func() *sourcemap.Consumer
	columns   func() Columns
}

// NewLocator does not parse the source map until a stack trace needs it.
func NewLocator(bundle *Bundle) Locator {
	return Locator{
		sourceMap: sync.OnceValue(func() *sourcemap.Consumer { return parseSourceMap(bundle.SourceMap) }),
		columns:   sync.OnceValue(func() Columns { return NewColumns(bundle.Code) }),
	}
}

// parseSourceMap returns nil for a map that is damaged, or would take far more memory than its text.
// Frames then keep their places in the bundle.
func parseSourceMap(text []byte) *sourcemap.Consumer {
	// The parser gets nothing else. It would copy a "sourceRoot" for each source.
	var used struct {
		Sources  []string `json:"sources"`
		Mappings string   `json:"mappings"`
	}
	if len(text) > maxSourceMap || json.Unmarshal(text, &used) != nil {
		return nil
	}
	// It makes a record for each separator, and a true segment has four bytes or more.
	records := strings.Count(used.Mappings, ",") + strings.Count(used.Mappings, ";")
	if records > len(used.Mappings)/4+maxUnmappedLines {
		return nil
	}
	for index, source := range used.Sources {
		used.Sources[index] = strings.ToValidUTF8(source[max(len(source)-maxSourceName, 0):], "")
	}
	text, _ = rawjson.Marshal(used) // Strings always marshal.
	parsed, _ := sourcemap.Parse("", text)
	return parsed
}

// Locate returns a stack trace in terms of the author's files, without the frames of the engine
// and of meshlite's own code, and without repeats.
func (l Locator) Locate(stack string) string {
	stack = jsonFramePattern.ReplaceAllString(stack[:min(len(stack), maxStack)], "")
	var frames []string
	for _, match := range framePattern.FindAllStringSubmatch(stack, -1) {
		place := l.place(match[2], match[3], match[4])
		if strings.HasPrefix(place, OwnSourcePrefix) {
			continue
		}
		if function := match[1]; function != "" && function != "<anonymous>" {
			place = function + " (" + place + ")"
		}
		frames = append(frames, "    at "+place)
	}
	frames = slices.Compact(frames)
	return strings.Join(frames[:min(len(frames), maxFrames)], "\n")
}

// place returns the file, line and column that a place in a stack trace came from.
func (l Locator) place(file, lineText, columnText string) string {
	line, _ := strconv.Atoi(lineText) // The pattern matches only numbers.
	column, _ := strconv.Atoi(columnText)
	if file == BundleName && l.sourceMap() != nil {
		source, _, sourceLine, sourceColumn, found := l.sourceMap().Source(line, l.columns().InSourceMap(line, column))
		if !found {
			return OwnSourcePrefix // Only the bundler's own helpers have no source.
		}
		return fmt.Sprintf("%s:%d:%d", source, sourceLine, sourceColumn+1)
	}
	return fmt.Sprintf("%s:%d:%d", file, line, column)
}
