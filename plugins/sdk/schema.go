package sdk

import (
	"cmp"
	"encoding"
	"encoding/json"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"sync"
	"time"
)

// A schema is the part of JSON Schema that Go types need. The zero value allows anything.
type schema struct {
	Type        any        `json:"type,omitempty"` // a name, or a name and "null"
	Description string     `json:"description,omitempty"`
	Format      string     `json:"format,omitempty"`
	Encoding    string     `json:"contentEncoding,omitempty"`
	Items       *schema    `json:"items,omitempty"`
	Values      *schema    `json:"additionalProperties,omitempty"`
	Properties  properties `json:"properties,omitzero"`
	Required    []string   `json:"required,omitempty"`
}

// properties keep the order of a struct's fields, which clients use for forms.
type properties []property

type property struct {
	name   string
	schema schema
}

func (p properties) MarshalJSON() ([]byte, error) {
	members := make([]string, len(p))
	for i, member := range p {
		members[i] = string(mustMarshal(member.name)) + ":" + string(mustMarshal(member.schema))
	}
	return []byte("{" + strings.Join(members, ",") + "}"), nil
}

func inputSchema(t reflect.Type) json.RawMessage {
	derived := deriver{}.plain(pointee(t))
	if derived.Type != nil && derived.Type != "object" {
		panic(fmt.Sprintf("a tool's input must be a struct or a map, not %s", t))
	}
	derived.Type = "object"
	return mustMarshal(derived)
}

// outputSchema returns nil unless t is a struct, since MCP's older revisions allow only objects.
func outputSchema(t reflect.Type) json.RawMessage {
	if t == nil || pointee(t).Kind() != reflect.Struct {
		return nil
	}
	if derived := (deriver{output: true}).plain(pointee(t)); derived.Type == "object" {
		return mustMarshal(derived)
	}
	return nil
}

type deriver struct {
	// output makes slices and maps nullable, as encoding/json writes nil ones.
	output bool
	// within are the types being derived, so that a recursive one ends.
	within []reflect.Type
}

func (d deriver) derive(t reflect.Type) schema {
	derived := d.plain(pointee(t))
	nullable := t.Kind() == reflect.Pointer || t.Kind() == reflect.Slice || t.Kind() == reflect.Map
	if d.output && nullable && derived.Type != nil {
		derived.Type = []any{derived.Type, "null"}
	}
	return derived
}

func (d deriver) plain(t reflect.Type) schema {
	switch {
	case t == reflect.TypeFor[time.Time]():
		return schema{Type: "string", Format: "date-time"}
	case t == reflect.TypeFor[json.Number]():
		return schema{Type: "number"}
	case slices.Contains(d.within, t) || implements[json.Marshaler](t) || implements[json.Unmarshaler](t):
		return schema{}
	case implements[encoding.TextMarshaler](t):
		return schema{Type: "string"}
	}
	d.within = append(slices.Clip(d.within), t)
	switch kind := t.Kind(); {
	case kind == reflect.Bool:
		return schema{Type: "boolean"}
	case kind >= reflect.Int && kind <= reflect.Uintptr:
		return schema{Type: "integer"}
	case kind == reflect.Float32 || kind == reflect.Float64:
		return schema{Type: "number"}
	case kind == reflect.String:
		return schema{Type: "string"}
	case kind == reflect.Slice && t.Elem().Kind() == reflect.Uint8:
		return schema{Type: "string", Encoding: "base64"}
	case kind == reflect.Slice || kind == reflect.Array:
		return schema{Type: "array", Items: new(d.derive(t.Elem()))}
	case kind == reflect.Map:
		return schema{Type: "object", Values: new(d.derive(t.Elem()))}
	case kind == reflect.Struct:
		return d.structure(t)
	case kind == reflect.Interface:
		return schema{}
	default:
		panic(fmt.Sprintf("%s has no JSON form", t))
	}
}

func (d deriver) structure(t reflect.Type) schema {
	derived := schema{Type: "object", Properties: properties{}}
	for _, f := range fieldsOf(t) {
		member := d.derive(f.Type)
		if f.quoted {
			member = d.derive(reflect.TypeFor[string]())
		}
		member.Description = f.Tag.Get("jsonschema")
		derived.Properties = append(derived.Properties, property{f.name, member})
		if f.required {
			derived.Required = append(derived.Required, f.name)
		}
	}
	return derived
}

// A field is a struct field as encoding/json sees it.
type field struct {
	reflect.StructField
	name             string
	required, quoted bool
}

var knownFields sync.Map // reflect.Type → []field

func fieldsOf(t reflect.Type) []field {
	if known, ok := knownFields.Load(t); ok {
		return known.([]field)
	}
	var fields []field
	var opaque []int // the last embedded field whose own fields are not promoted
	for _, f := range reflect.VisibleFields(t) {
		tag := f.Tag.Get("json")
		name, options, _ := strings.Cut(tag, ",")
		promotes := f.Anonymous && name == "" && pointee(f.Type).Kind() == reflect.Struct
		if promotes || len(opaque) > 0 && len(f.Index) > len(opaque) && slices.Equal(f.Index[:len(opaque)], opaque) {
			continue
		}
		if f.Anonymous {
			opaque = f.Index
		}
		if tag == "-" || !f.IsExported() {
			continue
		}
		has := func(option string) bool { return slices.Contains(strings.Split(options, ","), option) }
		optional := has("omitempty") || has("omitzero") || behindPointer(t, f.Index)
		fields = append(fields, field{f, cmp.Or(name, f.Name), !optional, has("string")})
	}
	knownFields.Store(t, fields)
	return fields
}

// behindPointer reports whether a field is a pointer, or is promoted through one.
func behindPointer(t reflect.Type, index []int) bool {
	for _, i := range index {
		if t = t.Field(i).Type; t.Kind() == reflect.Pointer {
			return true
		}
	}
	return false
}

func pointee(t reflect.Type) reflect.Type {
	for t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	return t
}

func implements[I any](t reflect.Type) bool {
	return reflect.PointerTo(t).Implements(reflect.TypeFor[I]())
}
