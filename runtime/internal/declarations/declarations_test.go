package declarations

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"regexp"
	"strings"
	"testing"

	"github.com/evanw/esbuild/pkg/api"

	"github.com/meshlite/meshlite/internal/testkit"
)

const treeTool = `{"description":"Plant a tree.\n\nIt ends with */ here.","inputSchema":{"type":"object","properties":{
	"root":{"$ref":"#/$defs/tree node","description":"Where it starts"},
	"kind":{"enum":["oak","elm",3,null]},
	"age":{"type":"integer","minimum":0,"default":1},
	"odd-name":{"anyOf":[{"type":"string"},{"type":"array","items":{"type":["number","null"]}}]},
	"at":{"type":"array","prefixItems":[{"type":"number"},{"type":"number"}],"minItems":1,"items":false},
	"tags":{"type":"object","additionalProperties":{"type":"boolean"}},
	"again":{"$ref":"#"},
	"elsewhere":{"$ref":"other.json#/a"}},"required":["root"],
	"$defs":{"tree node":{"allOf":[{"properties":{"id":{"const":1}}},{"properties":{"children":{"items":{"$ref":"#/$defs/tree%20node"}}}}]}}},
	"outputSchema":{"type":"object","properties":{"ok":{"$ref":"#/$defs/loop"}},"required":["ok"],"additionalProperties":true,
	"$defs":{"loop":{"oneOf":[{"$ref":"#/$defs/loop"},{"type":"string"}]}}}}`

func TestASchemaBecomesItsType(t *testing.T) {
	t.Parallel()
	testkit.WantContains(t, Of("my-garden__plant", []byte(treeTool)), `declare var tools: Tools;
interface Tools {
  /**
   * Plant a tree.
   *
   * It ends with *\/ here.
   */
  "my-garden__plant"(args: {
    /** Where it starts */
    root: my$2d$garden__plant_types.Treenode;
    kind?: "oak" | "elm" | 3 | null;
    /** (integer, default: 1, minimum: 0) */
    age?: number;
    "odd-name"?: string | (null | number)[];
    /** (minItems: 1) */
    at?: [number, number?];
    tags?: { [key: string]: boolean };
    again?: my$2d$garden__plant_types.Arguments;
    elsewhere?: unknown;
  }): Promise<{
    ok: my$2d$garden__plant_types.Loop;
    [key: string]: unknown;
  }>;
}
declare namespace my$2d$garden__plant_types {
  type Treenode = {
    id?: 1;
  } & {
    children?: my$2d$garden__plant_types.Treenode[];
  };
`, "type Loop = unknown | string;")
	testkit.WantContains(t, Of("new", []byte(`{}`)), `"new"(args?: { [key: string]: unknown }): Promise<any>;`, "@returns The tool's text")
}

// hostilePieces try to end a comment, a string or a declaration, or to instruct the compiler.
var hostilePieces = []string{
	"*/", "/*", "*", "/", "*\x00/", "*\u200b/", "*\xff/", "//", `"`, "'", "`", "${", `\`, `\u`, "\n", "\r", "\u2028", "\u2029", "\u0085", "\u202e",
	"}", "{", ";", ")", ">", "evil()", "declare var evil: 1;", "@ts-expect-error", "@ts-ignore", `/// <reference path="evil" />`,
	"new", "string", "__proto__", "Tools", "1", "", " ", "é", "😀", "\U000e0041", "-", "$", "_types",
}

// A generator makes definitions whose every string is hostile, and whose shapes are often wrong.
type generator struct {
	*rand.Rand
	refs []string
}

func (g generator) text() string {
	var text strings.Builder
	for range g.IntN(5) {
		text.WriteString(hostilePieces[g.IntN(len(hostilePieces))])
	}
	return text.String()
}

func (g generator) list(item func() any) []any {
	list := make([]any, g.IntN(4))
	for i := range list {
		list[i] = item()
	}
	return list
}

func (g generator) literal() any {
	literals := []any{g.text(), g.text(), -1.5e300, 7, true, nil, []any{g.text()}, map[string]any{g.text(): 1}}
	return literals[g.IntN(len(literals))]
}

func (g generator) schema(depth int) any {
	if depth == 0 || g.IntN(12) == 0 {
		return g.literal()
	}
	child := func() any { return g.schema(depth - 1) }
	typeName := func() any {
		return []string{"object", "object", "array", "string", "integer", "boolean", "null", g.text()}[g.IntN(8)]
	}
	schema := map[string]any{}
	set := func(value any, keywords ...string) { schema[keywords[g.IntN(len(keywords))]] = value }
	for range 1 + g.IntN(4) {
		switch g.IntN(10) {
		case 0:
			set(typeName(), "type")
		case 1:
			set(g.list(typeName), "type")
		case 2, 3:
			set(map[string]any{g.text(): child(), g.text(): child()}, "properties")
		case 4:
			set(g.list(child), "anyOf", "oneOf", "allOf", "items", "prefixItems")
		case 5:
			set(child(), "items", "additionalItems", "additionalProperties", "patternProperties")
		case 6:
			set(g.list(g.literal), "enum", "required")
		case 7:
			set(g.literal(), "const", "description", "description", "default", "pattern", "nullable", "minItems")
		default:
			set(g.refs[g.IntN(len(g.refs))], "$ref")
		}
	}
	return schema
}

// randomTool returns a tool's name, which begins with the seed, and its definition.
func randomTool(t *testing.T, seed uint64) (string, json.RawMessage) {
	g := generator{Rand: rand.New(rand.NewPCG(seed, 0)), refs: []string{"#", "#/nothing"}}
	names := []string{g.text(), g.text(), g.text()}
	for _, name := range names {
		g.refs = append(g.refs, "#/$defs/"+strings.ReplaceAll(name, "/", "~1"))
	}
	root := func() map[string]any {
		defs := map[string]any{}
		for _, name := range names {
			defs[name] = g.schema(3)
		}
		return map[string]any{"$defs": defs, "properties": map[string]any{g.text(): g.schema(4), "b": g.schema(4)}}
	}
	definition, err := json.Marshal(map[string]any{"description": g.text() + g.text(), "inputSchema": root(), "outputSchema": root()})
	testkit.Must(t, err)
	return fmt.Sprint(seed, "_", g.text()), definition
}

var (
	commentsAndStrings = regexp.MustCompile(`(?s)/\*.*?\*/|"(?:[^"\\\n]|\\.)*"`)
	// skeleton is all that may be left without those: one method, and at most one namespace of aliases.
	skeleton = regexp.MustCompile(`^declare var tools: Tools;\ninterface Tools \{\n(?:  .*\n)+\}\n(?:declare namespace [\w$]+ \{\n(?:  .*\n)+\}\n)?$`)
	stray    = regexp.MustCompile(`[^\w\s$.,:;?|&=<>()\[\]{}+-]|evil\(|var evil`)
)

func wantOnlyDeclarations(t *testing.T, text string) {
	t.Helper()
	if len(text) > MaxSize {
		t.Fatalf("the declarations have %d bytes", len(text))
	}
	bare := commentsAndStrings.ReplaceAllString(text, "")
	if !skeleton.MatchString(bare) || stray.MatchString(bare) {
		t.Fatalf("text has left its comment or its string:\n%s", text)
	}
	parsed := api.Transform(text+"after();", api.TransformOptions{Loader: api.LoaderTS, LegalComments: api.LegalCommentsNone})
	if len(parsed.Errors) > 0 || string(parsed.Code) != "after();\n" {
		t.Fatalf("esbuild gave %q and %v for:\n%s", parsed.Code, parsed.Errors, text)
	}
}

func TestNothingInADefinitionBreaksOutOfItsDeclarations(t *testing.T) {
	t.Parallel()
	for seed := range uint64(500) {
		wantOnlyDeclarations(t, Of(randomTool(t, seed)))
	}
	for _, piece := range hostilePieces {
		wantOnlyDeclarations(t, Of(piece, []byte(`{"description":"`+piece+`","inputSchema":{"properties":{"`+piece+`":{"default":"`+piece+`"}}}}`)))
	}
}

// vastSchemas are too deep, wide or tangled to show in full, each with a part that must still be shown.
func vastSchemas() map[string]struct{ schema, want string } {
	repeat := func(count int, format string) string {
		parts := make([]string, count)
		for i := range parts {
			parts[i] = strings.NewReplacer("THIS", fmt.Sprint(i), "NEXT", fmt.Sprint(i+1)).Replace(format)
		}
		return strings.Join(parts, ",")
	}
	beside := func(schema string) string { return `{"properties":{"kept":{"type":"string"},"vast":` + schema + `}}` }
	const kept = "kept?: string"
	return map[string]struct{ schema, want string }{
		"deep":      {beside(strings.Repeat(`{"items":`, 900) + `{}` + strings.Repeat(`}`, 900)), kept},
		"wide":      {beside(`{"properties":{` + repeat(20_000, `"pTHIS":{"type":"string"}`) + `}}`), kept},
		"enum":      {beside(`{"enum":[` + repeat(50_000, `"vTHIS"`) + `]}`), kept},
		"described": {`{"properties":{` + repeat(200, `"pTHIS":{"type":"string","description":"`+strings.Repeat("w", 1000)+`"}`) + `}}`, "p199?: string"},
		"doubling": {`{"properties":{"a":{"$ref":"#/$defs/d0"}},"$defs":{` +
			repeat(1000, `"dTHIS":{"anyOf":[{"$ref":"#/$defs/dNEXT"},{"$ref":"#/$defs/dNEXT"}]}`) + `}}`, "type D0 ="},
		"product": {beside(`{"allOf":[` + repeat(30, `{"anyOf":[{"required":["aTHIS"]},{"required":["bTHIS"]}]}`) + `]}`), kept},
		"huge":    {`{"description":"` + strings.Repeat("w", 2<<20) + `"}`, "too large to show"},
	}
}

func TestDeclarationsAreBounded(t *testing.T) {
	t.Parallel()
	for name, vast := range vastSchemas() {
		text := Of(name, []byte(`{"inputSchema":`+vast.schema+`}`))
		wantOnlyDeclarations(t, text)
		testkit.WantContains(t, text, vast.want)
	}
	lines := strings.Repeat(`*/\n`, 1<<20)
	wantOnlyDeclarations(t, Of(strings.Repeat("\U000e0041", 1<<10), []byte(`{"description":"`+lines+`"}`)))
}
