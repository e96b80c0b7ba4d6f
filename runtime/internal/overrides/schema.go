package overrides

import (
	"bytes"
	"slices"
	"strings"

	"github.com/meshlite/meshlite/internal/rawjson"
)

// maxBranchDepth bounds how far into allOf and its like the arguments are looked for.
const maxBranchDepth = 8

// withoutArguments returns an input schema that neither lists nor requires the named arguments.
func withoutArguments(schema []byte, names []string) []byte {
	if rawjson.Valid(schema, maxDepth) != nil {
		return schema // The dispatcher withholds such a tool.
	}
	properties := rawjson.Get(schema, "properties")
	schema = removeFromBranch(schema, names, maxBranchDepth)
	for _, name := range names {
		schema = keepIfReferredTo(schema, name, rawjson.Get(properties, name))
	}
	// Some generators put the whole schema among the definitions.
	reference := rawjson.GetString(schema, "$ref")
	for _, keyword := range []string{"$defs", "definitions"} {
		name, isLocal := strings.CutPrefix(reference, "#/"+keyword+"/")
		definitions := rawjson.Get(schema, keyword)
		if root := rawjson.Get(definitions, name); isLocal && root != nil {
			definitions = rawjson.Set(definitions, name, removeFromBranch(root, names, maxBranchDepth))
			schema = rawjson.Set(schema, keyword, definitions)
		}
	}
	return schema
}

// removeFromBranch edits one schema that applies to the arguments as a whole, and those within it that do too.
func removeFromBranch(schema []byte, names []string, depth int) []byte {
	if depth == 0 {
		return schema
	}
	unlessNamed := func(element []byte) []byte {
		if name, _ := rawjson.String(element); slices.Contains(names, name) {
			return nil
		}
		return element
	}
	inBranch := func(branch []byte) []byte { return removeFromBranch(branch, names, depth-1) }
	return mapMembers(schema, func(keyword string, value []byte) []byte {
		switch keyword {
		case "properties":
			return rawjson.Delete(value, names...)
		case "required":
			if left := mapElements(value, unlessNamed); string(left) != "[]" {
				return left
			}
			return nil // The oldest drafts allow no empty list.
		case "dependentRequired":
			return mapMembers(rawjson.Delete(value, names...), func(_ string, list []byte) []byte { return mapElements(list, unlessNamed) })
		case "allOf", "anyOf", "oneOf":
			return mapElements(value, inBranch)
		case "then", "else":
			return inBranch(value)
		default:
			return value
		}
	})
}

// keepIfReferredTo moves the schema of a removed argument to $defs if the rest still points into it,
// as that of zod does when two arguments have one type.
func keepIfReferredTo(schema []byte, name string, removed []byte) []byte {
	step := rawjson.Quote(strings.NewReplacer("~", "~0", "/", "~1").Replace(name))
	from := slices.Concat([]byte(`"#/properties/`), step[1:len(step)-1])
	to := slices.Concat([]byte(`"#/$defs/fixed-`), step[1:len(step)-1])
	repoint := func(text []byte) []byte {
		for _, end := range []string{`"`, "/"} {
			text = bytes.ReplaceAll(text, slices.Concat(from, []byte(end)), slices.Concat(to, []byte(end)))
		}
		return text
	}
	if removed == nil || bytes.Equal(repoint(schema), schema) {
		return schema
	}
	definitions := rawjson.Set(rawjson.Get(schema, "$defs"), "fixed-"+name, removed)
	return repoint(rawjson.Set(schema, "$defs", definitions))
}

// mapMembers returns an object with each value changed, less those that become nil.
// Any other value comes back as it is.
func mapMembers(object []byte, change func(key string, value []byte) []byte) []byte {
	var changed rawjson.Object
	if rawjson.Members(object, anyDepth, func(key string, value []byte) { changed.Add(key, change(key, value)) }) != nil {
		return object
	}
	return changed.Bytes()
}

// mapElements is mapMembers for an array.
func mapElements(array []byte, change func(element []byte) []byte) []byte {
	var changed [][]byte
	err := rawjson.Elements(array, anyDepth, func(element []byte) {
		if kept := change(element); kept != nil {
			changed = append(changed, kept)
		}
	})
	if err != nil {
		return array
	}
	return slices.Concat([]byte("["), bytes.Join(changed, []byte(",")), []byte("]"))
}
