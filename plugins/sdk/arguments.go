package sdk

import (
	"encoding"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"strconv"
	"strings"
)

// decodeArguments unmarshals arguments, and checks that no required field is missing.
func decodeArguments(arguments []byte, into any) error {
	err := json.Unmarshal(arguments, into)
	if mismatch := (*json.UnmarshalTypeError)(nil); errors.As(err, &mismatch) {
		wanted := deriver{}.plain(pointee(mismatch.Type)).Type
		if mismatch.Field == "" || wanted == nil {
			return fmt.Errorf("unexpected %s", mismatch.Value)
		}
		return fmt.Errorf("%q must be of type %s, not %s", mismatch.Field, wanted, mismatch.Value)
	}
	if err != nil {
		return err
	}
	// Only a field left at its zero value can be missing, so most calls parse only once.
	var parsed any
	document := func() any {
		if parsed == nil {
			_ = json.Unmarshal(arguments, &parsed) // it parsed above
		}
		return parsed
	}
	return checkRequired(reflect.ValueOf(into), nil, document)
}

func checkRequired(value reflect.Value, path []string, document func() any) error {
	switch value.Kind() {
	case reflect.Pointer:
		return checkRequired(value.Elem(), path, document)
	case reflect.Slice, reflect.Array:
		if pointee(value.Type().Elem()).Kind() != reflect.Struct {
			return nil
		}
		for i := range value.Len() {
			if err := checkRequired(value.Index(i), append(path, strconv.Itoa(i)), document); err != nil {
				return err
			}
		}
	case reflect.Struct:
		if !implements[json.Unmarshaler](value.Type()) && !implements[encoding.TextUnmarshaler](value.Type()) {
			return checkFields(value, path, document)
		}
	}
	return nil
}

func checkFields(value reflect.Value, parent []string, document func() any) error {
	for _, f := range fieldsOf(value.Type()) {
		member, err := value.FieldByIndexErr(f.Index)
		if err != nil {
			continue // promoted through a nil pointer, and so optional
		}
		path := append(parent, f.name) //nolint:gocritic // each field's path replaces the last one's
		matters := f.required || member.Kind() == reflect.Struct || member.Kind() == reflect.Array
		if matters && member.IsZero() && lookUp(document(), path) == nil {
			if f.required {
				return fmt.Errorf("%q is required", strings.Join(path, "."))
			}
			continue
		}
		if err := checkRequired(member, path, document); err != nil {
			return err
		}
	}
	return nil
}

// lookUp returns what a JSON document has at path, or nil.
func lookUp(document any, path []string) any {
	for _, step := range path {
		switch parent := document.(type) {
		case object:
			document = parent[step]
		case []any:
			i, err := strconv.Atoi(step)
			if err != nil || i >= len(parent) {
				return nil
			}
			document = parent[i]
		default:
			return nil
		}
	}
	return document
}
