// Package declarations turns a tool's definition into TypeScript declarations, for a model that
// writes scripts. Start reading at [Of].
//
// A definition is a stranger's text. All of it reaches the output through the functions in text.go,
// as a comment, a string literal or a plain identifier.
package declarations

import (
	"encoding/json"
	"strings"
)

const (
	// MaxSize bounds the declarations of one tool.
	MaxSize = 64 << 10

	// maxSchemaSize bounds a schema that is read at all. Reading one takes a pass for each level.
	maxSchemaSize = 1 << 20
	// maxDepth bounds the nesting of a type, and the segments of a $ref.
	maxDepth = 32
	// maxNameSize is far above the length of any name that clients see.
	maxNameSize = 1024

	maxToolDescription = 8 << 10
	maxDescription     = 2 << 10
)

// A detail says how much of the schemas is shown.
type detail struct {
	depth    int // beneath it, every type but a scalar is unknown
	comments bool
}

// details are tried in order, until the declarations fit. The last always does.
var details = []detail{{maxDepth, true}, {maxDepth, false}, {4, false}, {2, false}, {1, false}, {0, false}}

// Of returns the declarations of the tool that scripts call by a name. They add a method to the
// interface of the global "tools", so those of different tools compile together.
//
// What a schema says that TypeScript cannot is left out, or becomes unknown.
func Of(name string, definition json.RawMessage) string {
	name = truncate(name, maxNameSize)
	root := &value{raw: definition}
	var text string
	for _, level := range details {
		c := newConverter(level)
		input := c.convertRoot(root.member("inputSchema"), "Arguments")
		output := c.convertRoot(root.member("outputSchema"), "Result")
		if c.budget < 0 {
			continue
		}
		p := printer{namespace: namespaceOf(name)}
		p.declareTool(name, toolComment(root, level), input, output)
		p.declareAliases(c.aliases)
		text = p.out.String()
		if len(text) <= MaxSize {
			break
		}
	}
	return text
}

func toolComment(definition *value, level detail) string {
	description := definition.member("description").text()
	if description == "" {
		description = definition.member("title").text()
	}
	lines := []string{truncate(description, maxToolDescription)}
	if level != details[0] {
		lines = append(lines, "The schemas are too large to show in full.")
	}
	if !definition.member("outputSchema").isObject() {
		lines = append(lines, "@returns The tool's text as a string, unless it gives structured content.")
	}
	return strings.Join(lines, "\n")
}
