// Package overrides applies a source's [tool.Override] settings: to its catalogue on the way out,
// and to its calls on the way in. schema.go takes fixed arguments out of a tool's schema.
package overrides

import (
	"bytes"
	"cmp"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"
	"unicode"

	"github.com/meshlite/meshlite/internal/rawjson"
	"github.com/meshlite/meshlite/internal/suggest"
	"github.com/meshlite/meshlite/tool"
)

const (
	maxNameLength = 128
	// maxDepth bounds the nesting of fixed arguments, and of the schemas that they are taken out of.
	maxDepth = 128
	// anyDepth is for JSON that has been validated.
	anyDepth = math.MaxInt
)

// Check returns what is wrong with a source's overrides, as far as that shows without its catalogue.
func Check(overrides map[string]tool.Override) error {
	renamed := map[string]string{}
	for _, own := range slices.Sorted(maps.Keys(overrides)) {
		override := overrides[own]
		name := cmp.Or(override.Name, own)
		forbidden := func(r rune) bool { return r == '/' || r == '*' || unicode.IsSpace(r) || unicode.IsControl(r) }
		if strings.ContainsFunc(override.Name, forbidden) || len(override.Name) > maxNameLength {
			return fmt.Errorf(`the name in the override of %q must have at most %d bytes, and no "/", "*" or space`, own, maxNameLength)
		}
		if other, taken := renamed[name]; taken {
			return fmt.Errorf("the overrides of %q and %q would both have the name %q", other, own, name)
		}
		renamed[name] = own
		if len(override.Arguments) > 0 && rawjson.Members(override.Arguments, maxDepth, func(string, []byte) {}) != nil {
			return fmt.Errorf("the arguments in the override of %q must be a JSON object", own)
		}
	}
	return nil
}

// A Table has the overridden tools of one catalogue, by the names that callers use.
type Table map[string]overridden

type overridden struct {
	ownName string
	fixed   map[string][]byte
	// declared has the arguments that the tool's schema still names.
	declared map[string]bool
}

// Apply returns the tools as callers see them, the table for their calls, and notes for the operator.
func Apply(overrides map[string]tool.Override, tools []tool.Item) (offered []tool.Item, table Table, notes []string) {
	// A new name is reserved even while its tool is absent, so that no other tool can take its calls.
	ownerOf := map[string]string{}
	for own, override := range overrides {
		ownerOf[cmp.Or(override.Name, own)] = own
	}
	table = Table{}
	for _, item := range tools {
		override, has := overrides[item.Name]
		if owner, reserved := ownerOf[item.Name]; reserved && !has {
			notes = append(notes, fmt.Sprintf("withheld the tool %.100q: the override of %.100q has its name", item.Name, owner))
			continue
		}
		if has {
			entry := overridden{ownName: item.Name, fixed: members(override.Arguments)}
			notes = append(notes, entry.undeclaredArguments(item.JSON)...)
			item = entry.edit(item, override)
			table[item.Name] = entry
		}
		offered = append(offered, item)
	}
	return offered, table, notes
}

// Unmatched returns a note for each override that names no tool, since it may be mistyped.
func Unmatched(overrides map[string]tool.Override, tools []tool.Item) (notes []string) {
	var names []string
	for _, item := range tools {
		names = append(names, item.Name)
	}
	for _, own := range slices.Sorted(maps.Keys(overrides)) {
		if !slices.Contains(names, own) {
			notes = append(notes, fmt.Sprintf("%.100q in overrides matches no tool%s", own, suggest.Hint(own, names)))
		}
	}
	return notes
}

// members returns those of an object, or none of any other value.
func members(object []byte) map[string][]byte {
	found := map[string][]byte{}
	_ = rawjson.Members(object, maxDepth, func(key string, value []byte) { found[key] = value })
	return found
}

func propertiesOf(definition []byte) map[string][]byte {
	return members(rawjson.Get(rawjson.Get(definition, "inputSchema"), "properties"))
}

// undeclaredArguments returns a note for each fixed argument that a tool's schema does not list.
func (o *overridden) undeclaredArguments(definition []byte) (notes []string) {
	properties := propertiesOf(definition)
	for _, key := range slices.Sorted(maps.Keys(o.fixed)) {
		if len(properties) > 0 && properties[key] == nil {
			notes = append(notes, fmt.Sprintf("the override of %.100q sets the argument %.100q, which the tool does not list", o.ownName, key))
		}
	}
	return notes
}

// edit returns the item as the override changes it, and sets o.declared.
func (o *overridden) edit(item tool.Item, override tool.Override) tool.Item {
	if override.Name != "" {
		item.Name = override.Name
		item.JSON = rawjson.Set(item.JSON, "name", rawjson.Quote(override.Name))
	}
	if override.Description != "" {
		item.JSON = rawjson.Set(item.JSON, "description", rawjson.Quote(override.Description))
	}
	if schema := rawjson.Get(item.JSON, "inputSchema"); schema != nil && len(o.fixed) > 0 {
		item.JSON = rawjson.Set(item.JSON, "inputSchema", withoutArguments(schema, slices.Sorted(maps.Keys(o.fixed))))
	}
	o.declared = map[string]bool{}
	for key := range propertiesOf(item.JSON) {
		o.declared[key] = true
	}
	return item
}

// Rewrite turns a call of a tool as callers see it into one for the source. nesting bounds the
// depth of its arguments.
func (t Table) Rewrite(call *tool.Call, nesting int) error {
	entry, has := t[call.Name]
	if !has {
		return nil
	}
	call.Name = entry.ownName
	if len(entry.fixed) == 0 {
		return nil
	}
	// Each key is written anew, so the source cannot read one otherwise than it was read here.
	var arguments rawjson.Object
	if sent := bytes.TrimSpace(call.Arguments); len(sent) > 0 && string(sent) != "null" {
		err := rawjson.Members(sent, nesting, func(key string, value []byte) {
			if !entry.couldBeFixed(key) {
				arguments.Add(key, value)
			}
		})
		if err != nil {
			return tool.Errorf(tool.Invalid, tool.NotRun, "the arguments are not a JSON object: %w", err)
		}
	}
	for _, key := range slices.Sorted(maps.Keys(entry.fixed)) {
		arguments.Add(key, entry.fixed[key])
	}
	call.Arguments = arguments.Bytes()
	return nil
}

// couldBeFixed reports whether a source might take a caller's key for that of a fixed argument.
// Decoders in Go and .NET ignore case, those of Protocol Buffers and others take "repoName" for
// "repo_name", and those in C end a key at a zero byte.
func (o *overridden) couldBeFixed(key string) bool {
	if o.declared[key] {
		return false
	}
	key, _, _ = strings.Cut(key, "\x00")
	key = separators.Replace(key)
	for fixed := range o.fixed {
		if strings.EqualFold(key, separators.Replace(fixed)) {
			return true
		}
	}
	return false
}

var separators = strings.NewReplacer("_", "", "-", "")
