package declarations

import (
	"cmp"
	"slices"
	"strconv"
	"strings"
)

const (
	// maxAliases bounds the types with names, and so the length of a chain of them.
	maxAliases = 256
	// maxNote bounds the value of a keyword that a comment shows.
	maxNote = 200
)

// notedKeywords say what a type cannot, so they go in its comment.
var notedKeywords = []string{
	"default", "format", "pattern", "minimum", "exclusiveMinimum", "maximum", "exclusiveMaximum",
	"minLength", "maxLength", "minItems", "maxItems", "deprecated",
}

// A converter turns the schemas of one tool into types.
type converter struct {
	detail
	// budget is the bytes of output that are left, at the least. Each step takes some, so it bounds
	// the time too. Once it is negative, the types are of no use.
	budget int

	root     *value // the schema that references point into
	rootName string

	aliases  []*alias
	bySchema map[*value]*alias
	names    map[string]bool
	// intersections are kept to be checked once all aliases are known.
	intersections []*tsType
}

func newConverter(level detail) *converter {
	return &converter{detail: level, budget: MaxSize, bySchema: map[*value]*alias{}, names: map[string]bool{}}
}

// convertRoot returns the type of an input or output schema, or nil if there is none. The type
// gets the name if the schema refers to itself.
func (c *converter) convertRoot(schema *value, name string) *tsType {
	if !schema.isObject() {
		return nil
	}
	if len(schema.raw) > maxSchemaSize && c.depth > 0 {
		c.budget = -1
		return unknownType
	}
	c.root = schema
	c.rootName = name
	next := len(c.aliases)
	converted := c.convert(schema, 0)
	// Converting an alias may add more.
	for ; next < len(c.aliases); next++ {
		named := c.aliases[next]
		named.comment = c.comment(named.schema)
		named.value = c.convert(named.schema, 0)
	}
	for _, named := range c.aliases {
		named.countAlternatives()
	}
	for _, t := range c.intersections {
		t.countAlternatives()
	}
	return converted
}

// spend takes from the budget, and reports whether there was enough.
func (c *converter) spend(size int) bool {
	c.budget -= size
	return c.budget >= 0
}

func (c *converter) convert(schema *value, depth int) *tsType {
	if schema.is("false") {
		return neverType
	}
	if !c.spend(1) || !schema.isObject() {
		return unknownType
	}
	if depth >= c.depth {
		return scalarType(schema.member("type").text())
	}
	parts := []*tsType{c.convertReference(schema.member("$ref").text()), c.convertOwn(schema, depth)}
	for _, member := range schema.member("allOf").list() {
		parts = append(parts, c.convert(member, depth+1))
	}
	for _, keyword := range []string{"anyOf", "oneOf"} {
		if members := schema.member(keyword).list(); len(members) > 0 {
			parts = append(parts, unionOf(c.convertAll(members, depth+1)))
		}
	}
	// Beside other parts, an object with any properties says nothing, and would let misspelt ones pass.
	specific := slices.DeleteFunc(slices.Clone(parts), func(part *tsType) bool {
		return part == unknownType || part.kind == object && len(part.properties) == 0 && part.rest == unknownType
	})
	if len(specific) > 0 {
		parts = specific
	}
	converted := intersectionOf(parts)
	if converted.kind == intersection {
		c.intersections = append(c.intersections, converted)
	}
	if schema.member("nullable").is("true") { // This is OpenAPI's spelling.
		return unionOf([]*tsType{converted, {text: "null"}})
	}
	return converted
}

func (c *converter) convertAll(schemas []*value, depth int) []*tsType {
	types := make([]*tsType, len(schemas))
	for i, schema := range schemas {
		types[i] = c.convert(schema, depth)
	}
	return types
}

func (c *converter) convertReference(ref string) *tsType {
	if ref == "" {
		return unknownType
	}
	target, lastSegment := c.root.follow(ref)
	if target == nil {
		return unknownType
	}
	named := c.bySchema[target]
	if named == nil {
		if len(c.aliases) == maxAliases {
			return unknownType
		}
		named = &alias{name: c.freeName(cmp.Or(lastSegment, c.rootName)), schema: target}
		c.aliases = append(c.aliases, named)
		c.bySchema[target] = named
	}
	return &tsType{kind: reference, alias: named}
}

func (c *converter) freeName(wanted string) string {
	base := typeName(wanted)
	name := base
	for n := 2; c.names[name]; n++ {
		name = base + strconv.Itoa(n)
	}
	c.names[name] = true
	return name
}

// convertOwn returns the type that a schema has apart from the schemas that it combines.
func (c *converter) convertOwn(schema *value, depth int) *tsType {
	if constant := schema.member("const"); constant != nil {
		return c.convertLiteral(constant)
	}
	var alternatives []*tsType
	for _, choice := range schema.member("enum").list() {
		alternatives = append(alternatives, c.convertLiteral(choice))
	}
	if len(alternatives) > 0 {
		return unionOf(alternatives)
	}
	for _, name := range typeNames(schema) {
		switch name {
		case "object":
			alternatives = append(alternatives, c.convertObject(schema, depth))
		case "array":
			alternatives = append(alternatives, c.convertArray(schema, depth))
		default:
			alternatives = append(alternatives, scalarType(name))
		}
	}
	return unionOf(alternatives)
}

// scalarType returns the type for the name of a JSON type, or unknown if that is not a scalar's.
func scalarType(name string) *tsType {
	switch name {
	case "string", "number", "boolean", "null":
		return &tsType{text: name}
	case "integer":
		return &tsType{text: "number"}
	default:
		return unknownType
	}
}

// typeNames returns the JSON types that a schema names, or else the one that its keywords imply,
// or else "".
func typeNames(schema *value) []string {
	var names []string
	for _, name := range schema.member("type").list() {
		names = append(names, name.text())
	}
	slices.Sort(names)
	has := func(keyword string) bool { return schema.member(keyword) != nil }
	switch {
	case len(names) > 0:
		return slices.Compact(names)
	case has("type"):
		return []string{schema.member("type").text()}
	case has("properties") || has("additionalProperties") || schema.member("required").isArray():
		return []string{"object"}
	case has("items") || has("prefixItems"):
		return []string{"array"}
	default:
		return []string{""}
	}
}

func (c *converter) convertLiteral(literal *value) *tsType {
	text := string(literal.raw) // It is valid JSON, so a number or a keyword is TypeScript too.
	switch {
	case !c.spend(1) || literal.isObject() || literal.isArray():
		return unknownType
	case literal.startsWith('"'):
		text = quote(literal.text())
	}
	c.spend(len(text))
	return &tsType{text: text}
}

func (c *converter) convertObject(schema *value, depth int) *tsType {
	converted := &tsType{kind: object}
	properties := schema.member("properties")
	names := slices.Clone(properties.memberNames())
	required := map[string]bool{}
	for _, element := range schema.member("required").list() {
		name := element.text()
		if element.startsWith('"') && !required[name] && properties.member(name) == nil {
			names = append(names, name)
		}
		required[name] = true
	}
	for _, name := range names {
		if !c.spend(len(name) + 1) {
			break
		}
		member := properties.member(name)
		converted.properties = append(converted.properties, property{
			name:     name,
			comment:  c.comment(member),
			optional: !required[name],
			value:    c.convert(member, depth+1),
		})
	}

	// JSON Schema allows further properties unless it says otherwise. A schema that lists some and is
	// silent on others seldom means that, and a closed type catches a misspelt name.
	further := schema.member("additionalProperties")
	switch {
	case schema.member("patternProperties") != nil:
		converted.rest = unknownType
	case further.is("false") || further == nil && len(names) > 0:
		converted.rest = nil
	case len(names) > 0:
		converted.rest = unknownType // An index signature must fit the named properties too.
	default:
		converted.rest = c.convert(further, depth+1)
	}
	return converted
}

func (c *converter) convertArray(schema *value, depth int) *tsType {
	leading := schema.member("prefixItems")
	rest := schema.member("items")
	if rest.isArray() { // This is a tuple of draft 7.
		leading = rest
		rest = schema.member("additionalItems")
	}
	converted := &tsType{kind: array, rest: c.convert(rest, depth+1)}
	if len(leading.list()) == 0 {
		return converted
	}
	converted.kind = tuple
	converted.parts = c.convertAll(leading.list(), depth+1)
	converted.required = count(schema.member("minItems"))
	most := count(schema.member("maxItems"))
	if converted.rest == neverType || most > 0 && most <= len(converted.parts) {
		converted.rest = nil
	}
	return converted
}

// count returns zero for anything but a whole number.
func count(number *value) int {
	if number == nil {
		return 0
	}
	n, _ := strconv.Atoi(string(number.raw))
	return n
}

// comment returns a schema's description, and the constraints that its type does not show.
func (c *converter) comment(schema *value) string {
	if !c.comments || c.budget < 0 || !schema.isObject() {
		return ""
	}
	var notes []string
	if schema.member("type").text() == "integer" {
		notes = append(notes, "integer")
	}
	for _, keyword := range notedKeywords {
		if noted := schema.member(keyword); noted != nil && len(noted.raw) <= maxNote {
			notes = append(notes, keyword+": "+string(noted.raw))
		}
	}
	text := truncate(schema.member("description").text(), maxDescription)
	if len(notes) > 0 {
		text += " (" + strings.Join(notes, ", ") + ")"
	}
	c.spend(len(text))
	return text
}
