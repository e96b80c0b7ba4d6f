package rawjson

import (
	"slices"

	"github.com/meshlite/meshlite/tool"
)

// Get returns the value of a member, or nil if there is none or object is not a valid
// object. Of repeated keys the last counts, as it does for the decoders that read it later.
func Get(object []byte, key string) (value []byte) {
	err := Members(object, defaultMaxDepth, func(k string, v []byte) {
		if k == key {
			value = v
		}
	})
	if err != nil {
		return nil
	}
	return value
}

// Has reports whether the keys of path lead through nested objects to a value.
func Has(object []byte, path []string) bool {
	for _, key := range path {
		object = Get(object, key)
	}
	return object != nil
}

// GetString returns the text of a member, or "" if it is absent or not a string.
func GetString(object []byte, key string) string {
	text, _ := String(Get(object, key))
	return text
}

// Set returns a copy of object in which key has value: in the member's place, or at the
// end if it is new. No bytes count as an empty object, and an invalid one comes back as it is.
func Set(object []byte, key string, value []byte) []byte {
	if len(object) == 0 {
		object = []byte("{}")
	}
	out := make([]byte, 0, len(object)+len(key)+len(value)+4)
	copied := 0  // object[:copied] is in out, with the new value in place of the old
	lastEnd := 0 // the end of the last member
	err := memberOffsets(object, defaultMaxDepth, func(k []byte, start, end int) {
		lastEnd = end
		if keyString(k) == key {
			out = append(out, object[copied:start]...)
			out = append(out, value...)
			copied = end
		}
	})
	switch {
	case err != nil:
		return object
	case copied > 0:
		return append(out, object[copied:]...)
	}
	// The key is new. Without its closing brace, the object is one that is still being written.
	added := Object(append(out, object[:lastEnd]...))
	added.Add(key, value)
	return added.Bytes()
}

// Delete returns object without the given members. If it has none of them, or is not a
// valid object, it comes back as it is.
func Delete(object []byte, keys ...string) []byte {
	kept := make(Object, 0, len(object))
	found := false
	err := memberOffsets(object, defaultMaxDepth, func(key []byte, start, end int) {
		if slices.Contains(keys, keyString(key)) {
			found = true
			return
		}
		kept = append(kept.withSeparator(), key...)
		kept = append(kept, ':')
		kept = append(kept, object[start:end]...)
	})
	if err != nil || !found {
		return object
	}
	return kept.Bytes()
}

// An Object is a JSON object being written. The zero value has no members, and
// Object(buffer[:0]) writes into a buffer.
type Object []byte

// withSeparator appends the brace or the comma that goes ahead of the next member.
func (o Object) withSeparator() Object {
	if len(o) == 0 {
		return append(o, '{')
	}
	return append(o, ',')
}

// withKey appends all of the next member but its value.
func (o Object) withKey(key string) Object {
	o = AppendString(o.withSeparator(), key)
	return append(o, ':')
}

// Add appends a member whose value is valid JSON. It does nothing if value is empty.
func (o *Object) Add(key string, value []byte) {
	if len(value) > 0 {
		*o = append(o.withKey(key), value...)
	}
}

// AddString appends a member whose value is a string.
func (o *Object) AddString(key, text string) {
	*o = AppendString(o.withKey(key), text)
}

// Bytes closes the object and returns it.
func (o Object) Bytes() []byte {
	if len(o) == 0 {
		return append(o, "{}"...)
	}
	return append(o, '}')
}

// Result validates an MCP result object, and reads its type and whether it is an error.
func Result(object []byte, maxDepth int) (tool.Result, error) {
	result := tool.Result{JSON: object}
	err := Members(object, maxDepth, func(key string, value []byte) {
		switch key {
		case "isError":
			result.IsError = string(value) == "true"
		case "resultType":
			result.Type = resultType(value)
		}
	})
	return result, err
}

func resultType(value []byte) tool.ResultType {
	if value[0] == '"' {
		switch keyString(value) {
		case "input_required":
			return tool.InputRequired
		case "task":
			return tool.Task
		}
	}
	return tool.Final
}
