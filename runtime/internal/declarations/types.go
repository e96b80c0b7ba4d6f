package declarations

import "slices"

// maxAlternatives bounds the union that an intersection of unions multiplies out to. The compiler
// gives up at 100,000.
const maxAlternatives = 2000

type kind uint8

const (
	atom kind = iota // a keyword or a literal
	object
	array
	tuple
	union
	intersection
	reference
)

// A tsType is a TypeScript type.
type tsType struct {
	kind kind
	text string // of an atom

	// parts are the members of a union or an intersection, or the leading elements of a tuple.
	parts []*tsType
	// required is how many of a tuple's parts must be there.
	required int
	// rest is the type of an array's elements, of a tuple's further ones, or of an object's further
	// properties. Nil allows none.
	rest       *tsType
	properties []property
	alias      *alias
}

type property struct {
	name     string
	comment  string
	optional bool
	value    *tsType
}

// An alias is a type with a name: the target of a $ref.
type alias struct {
	name    string
	comment string
	schema  *value
	value   *tsType

	// These are for countAlternatives.
	visiting     bool
	alternatives int
}

var (
	unknownType = &tsType{text: "unknown"}
	neverType   = &tsType{text: "never"}
)

func unionOf(parts []*tsType) *tsType { return combine(union, parts, neverType, unknownType) }

func intersectionOf(parts []*tsType) *tsType {
	return combine(intersection, parts, unknownType, neverType)
}

// combine makes a union or an intersection. The neutral type adds nothing to it, and the absorbing
// type replaces it.
func combine(kind kind, parts []*tsType, neutral, absorbing *tsType) *tsType {
	if slices.Contains(parts, absorbing) {
		return absorbing
	}
	seen := map[string]bool{}
	parts = slices.DeleteFunc(parts, func(part *tsType) bool {
		repeated := part.kind == atom && seen[part.text]
		seen[part.text] = true
		return repeated || part == neutral
	})
	switch len(parts) {
	case 0:
		return neutral
	case 1:
		return parts[0]
	default:
		return &tsType{kind: kind, parts: parts}
	}
}

// countAlternatives returns the size of the union that the compiler makes of t. On the way it
// widens the two things that the compiler refuses: an alias that leads back to itself with no
// object or array between, and an intersection that multiplies out to too much.
func (t *tsType) countAlternatives() int {
	switch t.kind {
	case reference:
		if t.alias.visiting {
			*t = *unknownType
			return 1
		}
		return t.alias.countAlternatives()
	case union:
		sum := 0
		for _, part := range t.parts {
			sum += part.countAlternatives()
		}
		return min(sum, maxAlternatives+1)
	case intersection:
		product := 1
		for i, part := range t.parts {
			count := part.countAlternatives()
			if product > 1 && count > 1 && product*count > maxAlternatives {
				t.parts[i] = unknownType
				continue
			}
			product *= count
		}
		return product
	default:
		if t.text == "boolean" {
			return 2
		}
		return 1
	}
}

func (a *alias) countAlternatives() int {
	if a.alternatives == 0 {
		a.visiting = true
		a.alternatives = a.value.countAlternatives()
		a.visiting = false
	}
	return a.alternatives
}

// needsProperty reports whether every value of t is an object with some property. It errs on the
// side of yes.
func (t *tsType) needsProperty() bool {
	switch t.kind {
	case object:
		return slices.ContainsFunc(t.properties, func(p property) bool { return !p.optional })
	case atom:
		return t != unknownType
	default:
		return true
	}
}
