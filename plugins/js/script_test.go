package js

import (
	"fmt"
	"strings"
	"testing"

	"github.com/meshlite/meshlite/internal/testkit"
	"github.com/meshlite/meshlite/tool"
)

func TestStrippedTypesLeaveLinesThatCanBeFound(t *testing.T) {
	t.Parallel()
	stripped, err := newBundler("").StripTypes(t.Context(), "interface A {\n  a: 1\n}\nconst a: A = first()\n\nsecond<A>(a as A)")
	testkit.Must(t, err)
	column := strings.Index(stripped.Code, "second(") + 1
	if line := stripped.LineOf(1, column); column == 0 || line != 6 {
		t.Errorf("the second call of %q is from line %d, want 6", stripped.Code, line)
	}
	stripped, err = newBundler("").StripTypes(t.Context(), "first()\nlet a: = 1")
	if err != nil || stripped.Fault == "" || stripped.FaultLine != 2 {
		t.Errorf("a syntax error on line 2 gave %+v and %v", stripped, err)
	}
}

func TestOrdinaryTypeScriptIsWithinTheBounds(t *testing.T) {
	t.Parallel()
	const part = `{
		// The enumeration's values, from https://example.com/enum.
		enum Level { Low = 1, /* between */ High = 1 << 2, Name = "name", }
		const schema = { enum: ["a", "b"] };
		const pick = (a: Array<number>): number => a.length > 0 ? a[0] : 0;
	}`
	testkit.Must(t, checkBounds(strings.Repeat(part, 40)))
}

// Each shape makes esbuild recurse, backtrack or multiply. It must be refused once it is large, and
// the largest that is let through must be parsed, which would otherwise end this test or never end.
func TestNoSourceCrashesOrStallsTheStripping(t *testing.T) {
	t.Parallel()
	nested := func(before, open, middle, closing string) func(int) string {
		return func(n int) string { return before + strings.Repeat(open, n) + middle + strings.Repeat(closing, n) }
	}
	doublingEnum := func(start string) func(int) string {
		return func(n int) string {
			text := start + `{ a0 = "xx"`
			for i := range n {
				text += fmt.Sprintf(", a%d = a%d + a%d", i+1, i, i)
			}
			return text + "}"
		}
	}
	for name, shape := range map[string]func(int) string{
		"brackets":        nested("", "(", "a", ")"),
		"hidden brackets": nested("", `["]",`, "a", "]"),
		"hidden blocks":   nested("", `{"}";a;`, "a", "}"),
		"prefixes":        nested("", "!", "a", ""),
		"words":           nested("", "new\u00a0", "a", ""),
		"arrows":          nested("", "a=>", "a", ""),
		"shadowed names":  nested("", `{let a="}";`, "a", "}"),
		"hoisted names":   nested("", `{var a="}";`, "a", "}"),
		"namespaces":      nested("namespace a", ".a", "{export let b; b}", ""),
		"labels":          nested("", "a:", "a", ""),
		"decorators":      nested("", `@a class b{@a c(){"}}";`, "", "}}"),
		"joined strings":  nested(`"a"`, `+"a"`, "", ""),
		"members":         nested("a", "", "", ".a"),
		"templates":       nested("", "`}${", "a", "}`"),
		"type arguments":  nested("", "a<", "a", ""),
		"typed arrows":    nested("", "a?(b):c=>", "a", ":d"),
		"with comments":   nested("", "a?/**/(b)/**/:c=>", "a", ":d"),
		"line comments":   nested("", "a?//\u2028(b)//\n:c=>", "a", ":d"),
		"async arrows":    nested("", "a?async(b):c=>", "a", ":d"),
		"generic arrows":  nested("", "a?<T>(b):c=>", "a", ":d"),
		"in an else":      nested("", "a?b?c:(d):e=>", "a", ":f"),
		"inferred types":  nested("type A=", "(infer B extends ", "C", "?D:E)"),
		"redeclarations":  nested("", "let a;", "", ""),
		"enum":            doublingEnum("enum E"),
		"hidden enum":     doublingEnum("enum/**/\u00c9"),
	} {
		largest := 0
		for n := 1; checkBounds(shape(n)) == nil; n += 1 + n/2 {
			largest = n
		}
		_, err := newBundler("").StripTypes(t.Context(), shape(largest))
		if err != nil && largest > 0 {
			t.Errorf("%s: %v", name, err)
		}
		_, _ = newBundler("").StripTypes(t.Context(), shape(min(largest, 90))) // This one keeps its names.
		_, err = newBundler("").StripTypes(t.Context(), shape(2*largest+1))
		if tool.CodeOf(err) != tool.TooLarge {
			t.Errorf("%s of %d gave %v, want it refused", name, 2*largest+1, err)
		}
	}
}
