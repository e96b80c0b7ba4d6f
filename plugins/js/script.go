package js

// This file prepares the scripts of code mode.
//
// esbuild parses a script outside the sandbox, and nothing can interrupt it. So checkBounds first
// limits all that is known to make it recurse, backtrack or multiply. It counts in the bare text,
// strings and comments included, since a second lexer could be led to disagree with esbuild's.

import (
	"context"
	"fmt"
	"regexp"
	"runtime"
	"strings"
	"sync"

	"github.com/evanw/esbuild/pkg/api"
	"github.com/go-sourcemap/sourcemap"

	"github.com/meshlite/meshlite/internal/scripting"
	"github.com/meshlite/meshlite/plugins/internal/quickjs"
	"github.com/meshlite/meshlite/tool"
)

const (
	scriptFile = "script/main.ts"

	maxTypeScript = 64 * tool.KiB
	// maxTokens bounds the depth of esbuild's stack, since each level of nesting takes a token.
	maxTokens = 10_000
	// maxNesting refuses sooner, and for less memory, what is plainly too deep.
	maxNesting = 200
	// maxAngles bounds the places where esbuild may read type arguments to the end, and then go back.
	maxAngles = 500
	// maxEnums bounds the passes that it takes to check them.
	maxEnums = 100
	// maxRereadBytes bounds what esbuild reads if each construct that it parses twice is within the last.
	maxRereadBytes = 1 << 20
	// A source within these two is parsed so soon that it need not wait for a larger one.
	maxQuickSource  = 4 << 10
	maxQuickRereads = 2
)

// These slots keep scripts from taking every processor, and bound the memory of esbuild's stacks.
var quickSlots, largeSlots = newSlots(), newSlots()

func newSlots() chan struct{} { return make(chan struct{}, max(1, min(runtime.GOMAXPROCS(0)/4, 4))) }

func (b *bundler) ScriptModule(ctx context.Context) ([]byte, error) {
	if made := b.scriptModule.Load(); made != nil {
		return *made, nil
	}
	module, err := b.module(ctx, &build{entry: quickjs.OwnSourcePrefix + scriptFile})
	if err == nil {
		b.scriptModule.Store(&module)
	}
	return module, err
}

func (*bundler) StripTypes(ctx context.Context, source string) (scripting.Stripped, error) {
	if err := checkBounds(source); err != nil {
		return scripting.Stripped{}, err
	}
	slots := largeSlots
	if len(source) <= maxQuickSource && countRereads(source) <= maxQuickRereads {
		slots = quickSlots
	}
	select {
	case slots <- struct{}{}:
		defer func() { <-slots }()
	case <-ctx.Done():
		return scripting.Stripped{}, tool.Interrupted(ctx, tool.NotRun)
	}
	result := api.Transform(source, api.TransformOptions{
		Loader: api.LoaderTS,
		Target: api.ES2024,
		// Indentation would grow with the square of the depth.
		MinifyWhitespace:  true,
		MinifyIdentifiers: !hasFewScopes(source),
		KeepNames:         true,
		LineLimit:         lineLimit,
		LegalComments:     api.LegalCommentsNone,
		Sourcemap:         api.SourceMapExternal,
		SourcesContent:    api.SourcesContentExclude,
		LogLevel:          api.LogLevelSilent,
	})
	if len(result.Errors) > 0 {
		first := result.Errors[0]
		stripped := scripting.Stripped{Fault: fmt.Sprintf("%.500s", first.Text), FaultLine: 1}
		if first.Location != nil {
			stripped.FaultLine = first.Location.Line
		}
		return stripped, nil
	}
	code := string(result.Code)
	return scripting.Stripped{Code: code, LineOf: lineFinder(code, result.Map)}, nil
}

// hasFewScopes reports whether a source can keep the names of its variables, which some of the engine's
// errors quote. Unless esbuild shortens them all, it numbers those that shadow others, in time that
// grows with the cube of the depth.
func hasFewScopes(source string) bool {
	const maxScopes, maxSize = 100, 8 << 10
	scopes := strings.Count(source, "{") + strings.Count(source, "=>") + strings.Count(source, "for")
	// Each dot in the name of a namespace opens a scope. An escape can spell either keyword.
	if strings.Contains(source, "namespace") || strings.Contains(source, "module") || strings.Contains(source, `\u`) {
		scopes += strings.Count(source, ".")
	}
	return scopes <= maxScopes && len(source) <= maxSize
}

// lineFinder does not parse the source map until a line is wanted.
func lineFinder(code string, sourceMap []byte) func(line, column int) int {
	parse := sync.OnceValues(func() (*sourcemap.Consumer, error) { return sourcemap.Parse("", sourceMap) })
	columns := sync.OnceValue(func() quickjs.Columns { return quickjs.NewColumns(code) })
	return func(line, column int) int {
		parsed, err := parse()
		if err != nil {
			return 0
		}
		_, _, sourceLine, _, _ := parsed.Source(line, columns().InSourceMap(line, column))
		return sourceLine
	}
}

// These are parts of the patterns below. A gap is anything that could be white space.
const (
	gap          = `[^!-~]*`
	commentStart = `//|/\*|<!--|-->`
	plainComment = `(?://[ -~\t]*\n|/\*[^*]*\*+(?:[^*/][^*]*\*+)*/)`
	plainGap     = `(?:\s|` + plainComment + `)*`
	plainLiteral = `(?:-?[\w.]{1,24}(?: ?<< ?\d+)?|"[ !#-\[\]-~]{0,100}"|'[ -&(-\[\]-~]{0,100}')`
	plainMember  = `\w+(?:\s*=\s*` + plainLiteral + `)?` + plainGap
)

// patterns are compiled at their first use, which most programs never reach.
var patterns = sync.OnceValue(func() (p struct{ branchStart, returnType, enumStart, plainEnum *regexp.Regexp }) {
	// A bracket after a comment follows the end of a block, or of a line.
	p.branchStart = regexp.MustCompile(`(?:[?:\n\r\x{2028}\x{2029}]|\*/)` + gap + `\(`)
	p.returnType = regexp.MustCompile(`\)` + gap + `(?::|` + commentStart + `)`)
	p.enumStart = regexp.MustCompile(`enum` + gap + `(?:` + commentStart + `|(?:[\w$\\{}]|[^\x00-\x7f])+` + gap + `(?:\{|` + commentStart + `))`)
	p.plainEnum = regexp.MustCompile(`^enum\s+\w+\s*\{` + plainGap + `(?:` + plainMember + `,` + plainGap + `)*(?:` + plainMember + `)?\}`)
	return p
})

// checkBounds returns a [tool.TooLarge] error for a source that esbuild should not be given.
func checkBounds(source string) error {
	refuse := func(format string, args ...any) error {
		return tool.Errorf(tool.TooLarge, tool.NotRun, format, args...)
	}
	if tool.Size(len(source)) > maxTypeScript {
		return refuse("it is larger than %s", maxTypeScript)
	}
	tokens, nesting := measure(source)
	switch {
	case nesting > maxNesting:
		return refuse("its brackets nest more than %d deep", maxNesting)
	case tokens > maxTokens:
		return refuse("it has more than %d words and symbols", maxTokens)
	case strings.Count(source, "<") > maxAngles:
		return refuse("it has more than %d of the symbol <", maxAngles)
	case maxRereadBytes>>countRereads(source) < len(source):
		return refuse("it has too many typed arrow functions beside conditions, or inferred types")
	case hasComputedEnum(source):
		return refuse("an enum may have only numbers and short strings as its values")
	default:
		return nil
	}
}

// measure returns no fewer than the tokens of a source, and an estimate of how deeply its brackets nest.
func measure(source string) (tokens, nesting int) {
	depth := 0
	inWord := false
	for _, c := range []byte(source) {
		isLetter := c == '_' || c == '$' || 'a' <= c && c <= 'z' || 'A' <= c && c <= 'Z'
		isWord := isLetter || '0' <= c && c <= '9'
		if isWord && !inWord || !isWord && '!' <= c && c <= '~' {
			tokens++
		}
		inWord = isWord
		switch c {
		case '(', '[', '{':
			depth++
			nesting = max(nesting, depth)
		case ')', ']', '}':
			depth = max(depth-1, 0)
		}
	}
	return tokens, nesting
}

// countRereads returns no fewer than the constructs that esbuild parses twice, and that can nest.
// They are "a ? (b): T => c" and "infer T extends U", and each needs all of its parts.
func countRereads(source string) int {
	arrows := min(strings.Count(source, "?"), strings.Count(source, "=>"))
	if arrows > 0 {
		arrows = len(patterns().branchStart.FindAllStringIndex(source, arrows))
		arrows = len(patterns().returnType.FindAllStringIndex(source, arrows))
	}
	const escape = `\u` // It can spell a letter of "infer".
	infers := min(strings.Count(source, "infer")+strings.Count(source, escape), strings.Count(source, "extends"))
	return arrows + infers
}

// hasComputedEnum reports whether the source may have an enum whose values are not plain. esbuild
// computes those, and each member can double the string of the last.
func hasComputedEnum(source string) bool {
	const keyword = "enum"
	rest := source
	for range maxEnums {
		if !strings.Contains(rest, keyword) {
			return false
		}
		start := patterns().enumStart.FindStringIndex(rest)
		if start == nil {
			return false
		}
		rest = rest[start[0]:]
		if !patterns().plainEnum.MatchString(rest) {
			return true
		}
		rest = rest[len(keyword):]
	}
	return true
}
