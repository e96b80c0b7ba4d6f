package quickjs

import (
	"context"
	"fmt"
	"regexp"
	"sort"
	"strings"
)

const (
	// badEnding makes a syntax error of any code, so that none of it runs.
	badEnding = "\n;)"
	// maxSlashes bounds the places that are searched.
	maxSlashes = 1 << 17
)

// slashPattern matches wherever a regular expression may end, with its flags.
var slashPattern = regexp.MustCompile(`/[a-z]*`)

// placeBadRegExp gives a stack trace to the one syntax error that the engine does not place, which is
// that of a regular expression. It looks for the shortest start of the code that has the same error.
// plugins/js/script/parse.ts does the same for a script.
func (vm *VM) placeBadRegExp(ctx context.Context, code string, exception *Exception) {
	isPlaceless := func(e *Exception) bool { return !framePattern.MatchString(e.Stack) }
	if !strings.HasPrefix(exception.Text, "SyntaxError") || !isPlaceless(exception) {
		return
	}
	slashes := slashPattern.FindAllStringIndex(code, maxSlashes)
	first := sort.Search(len(slashes), func(index int) bool {
		_, thrown := vm.evaluateModule(ctx, code[:slashes[index][1]]+badEnding)
		return thrown != nil && thrown.Text == exception.Text && isPlaceless(thrown)
	})
	if first == len(slashes) {
		return
	}
	before := code[:slashes[first][0]]
	line := 1 + strings.Count(before, "\n")
	column := len(before) - strings.LastIndexByte(before, '\n')
	exception.Text = strings.Replace(exception.Text, ": ", ": invalid regular expression: ", 1)
	exception.Stack = fmt.Sprintf("    at %s:%d:%d", BundleName, line, column)
}
