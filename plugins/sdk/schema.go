package sdk

import (
	"encoding"
	"encoding/json"
	"reflect"
	"slices"
	"strings"
	"time"
)

// A schema is the part of JSON Schema that Go types need. The zero value allows anything.
type schema struct {
	Type        any        `json:"type,omitempty"` // a name, or a name and "null"
	Description string     `json:"description,omitempty"`
	Minimum     *int       `json:"minimum,omitempty"`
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

// A badType is the panic of a type that has no schema. It says why.
type badType string

func inputSchema(t reflect.Type) json.RawMessage {
	derived := deriver{}.plain(pointee(t))
	if derived.Type != nil && derived.Type != "object" {
		panic(badType("its input must be a struct or a map, not " + t.String()))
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
	// output asks for what encoding/json writes, in which nil is null, and not what it reads.
	output bool
	// within are the types being derived, so that a recursive one ends.
	within []reflect.Type
}

// ownJSON and ownText report whether a type has its own methods for the deriver's direction.
func (d deriver) ownJSON(t reflect.Type) bool {
	if d.output {
		return implements[json.Marshaler](t)
	}
	return implements[json.Unmarshaler](t)
}

func (d deriver) ownText(t reflect.Type) bool {
	if d.output {
		return implements[encoding.TextMarshaler](t)
	}
	return implements[encoding.TextUnmarshaler](t)
}

func (d deriver) isKey(t reflect.Type) bool {
	return t.Kind() == reflect.String || isSigned(t.Kind()) || isUnsigned(t.Kind()) || d.ownText(pointee(t))
}

func (d deriver) derive(t reflect.Type) schema { return d.orNull(t, d.plain(pointee(t))) }

func (d deriver) orNull(t reflect.Type, derived schema) schema {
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
	case slices.Contains(d.within, t) || d.ownJSON(t):
		return schema{}
	case d.ownText(t):
		return schema{Type: "string"}
	}
	d.within = append(slices.Clip(d.within), t)
	switch kind := t.Kind(); {
	case kind == reflect.Bool:
		return schema{Type: "boolean"}
	case isSigned(kind):
		return schema{Type: "integer"}
	case isUnsigned(kind):
		return schema{Type: "integer", Minimum: new(0)}
	case kind == reflect.Float32 || kind == reflect.Float64:
		return schema{Type: "number"}
	case kind == reflect.String:
		return schema{Type: "string"}
	case kind == reflect.Slice && t.Elem().Kind() == reflect.Uint8 && (!d.output || !d.ownJSON(t.Elem()) && !d.ownText(t.Elem())):
		return schema{Type: "string", Encoding: "base64"}
	case kind == reflect.Slice || kind == reflect.Array:
		return schema{Type: "array", Items: new(d.derive(t.Elem()))}
	case kind == reflect.Map && d.isKey(t.Key()):
		return schema{Type: "object", Values: new(d.derive(t.Elem()))}
	case kind == reflect.Struct:
		return d.structure(t)
	case kind == reflect.Interface:
		return schema{}
	default:
		panic(badType(t.String() + " has no JSON form"))
	}
}

func (d deriver) structure(t reflect.Type) schema {
	derived := schema{Type: "object", Properties: properties{}}
	for _, f := range fieldsOf(t) {
		member := d.derive(f.Type)
		if f.quoted {
			member = d.orNull(f.Type, schema{Type: "string"})
		}
		member.Description = f.Tag.Get("jsonschema")
		derived.Properties = append(derived.Properties, property{f.name, member})
		if f.required {
			derived.Required = append(derived.Required, f.name)
		}
	}
	return derived
}

func isSigned(kind reflect.Kind) bool   { return kind >= reflect.Int && kind <= reflect.Int64 }
func isUnsigned(kind reflect.Kind) bool { return kind >= reflect.Uint && kind <= reflect.Uintptr }

func pointee(t reflect.Type) reflect.Type {
	for t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	return t
}

func implements[I any](t reflect.Type) bool {
	return reflect.PointerTo(t).Implements(reflect.TypeFor[I]())
}
