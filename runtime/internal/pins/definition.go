package pins

// This file compares the definitions of tools by what they mean.

import (
	"bufio"
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/meshlite/meshlite/internal/rawjson"
	"github.com/meshlite/meshlite/tool"
)

const (
	// maxDepth is past what the dispatcher lets any definition have.
	maxDepth = 128
	// maxPathLength is how many members deep a comparison goes. Beneath that, values are shown whole.
	maxPathLength = 12
)

// normalize returns a definition in one spelling, or nil if it is no JSON object. One that repeats
// a key keeps its order, since decoders differ in which of the two they take.
func normalize(definition []byte) (normal []byte, repeatsKey bool) {
	if rawjson.Members(definition, maxDepth, func(string, []byte) {}) != nil {
		return nil, false
	}
	var out bytes.Buffer
	w := bufio.NewWriterSize(&out, 512)
	rawjson.WriteCanonical(w, definition)
	_ = w.Flush() // A buffer takes everything.
	if countMembers(out.Bytes()) == countMembers(definition) {
		normal = normalValue("", out.Bytes())
		return []byte(withoutHTMLEscapes.Replace(string(normal))), false
	}
	out.Reset()
	_ = json.Compact(&out, definition) // It is valid.
	return out.Bytes(), true
}

// normalValue returns a canonical value, which is that of key, less two spellings that mean nothing
// in a schema: zeros at the end of a fraction, and the order of "required", which some servers take from a set.
func normalValue(key string, value []byte) []byte {
	switch value[0] {
	case '{':
		var object rawjson.Object
		_ = rawjson.Members(value, maxDepth, func(key string, member []byte) { object.Add(key, normalValue(key, member)) })
		return object.Bytes()
	case '[':
		var elements [][]byte
		_ = rawjson.Elements(value, maxDepth, func(element []byte) { elements = append(elements, normalValue("", element)) })
		if key == "required" {
			slices.SortFunc(elements, bytes.Compare)
		}
		return fmt.Appendf(nil, "[%s]", bytes.Join(elements, []byte(",")))
	case '"':
		return value
	}
	if bytes.ContainsRune(value, '.') && !bytes.ContainsAny(value, "eE") {
		return bytes.TrimSuffix(bytes.TrimRight(value, "0"), []byte("."))
	}
	return value
}

// withoutHTMLEscapes makes the canonical form easier to read. It passes over an escaped backslash.
var withoutHTMLEscapes = strings.NewReplacer(`\\`, `\\`, `\u003c`, "<", `\u003e`, ">", `\u0026`, "&")

// countMembers returns how many members the objects in valid JSON have in all.
func countMembers(data []byte) (count int) {
	inString := false
	for i := 0; i < len(data); i++ {
		switch {
		case data[i] == '\\':
			i++
		case data[i] == '"':
			inString = !inString
		case data[i] == ':' && !inString:
			count++
		}
	}
	return count
}

// Digest names what a definition means: its spacing, its escapes and the order of its keys do not count.
// Digests are stored, so this must never change.
func Digest(definition []byte) string {
	normal, _ := normalize(definition)
	return fmt.Sprintf("%x", sha256.Sum256(normal))
}

// Respell returns a definition in which each member that means what the model's does is spelled as that is.
func Respell(definition, model []byte) []byte {
	if model == nil || bytes.Equal(definition, model) {
		return definition
	}
	// All that is not valid has one digest.
	if rawjson.Valid(definition, maxDepth) != nil {
		return definition
	}
	if Digest(definition) == Digest(model) {
		return model
	}
	var respelled rawjson.Object
	_ = rawjson.Members(definition, maxDepth, func(key string, value []byte) {
		other := rawjson.Get(model, key)
		if other != nil && Digest(rawjson.Set(nil, key, value)) == Digest(rawjson.Set(nil, key, other)) {
			value = other
		}
		respelled.Add(key, value)
	})
	return respelled.Bytes()
}

// A Change is one part in which two definitions differ. Old or New is nil if only the other has that part.
type Change struct {
	// Path has the keys that lead to the part. It is empty for the whole definition.
	Path     []string
	Old, New json.RawMessage
}

// Compare returns the parts in which a definition differs from an older one, which may be nil.
func Compare(older, newer []byte) []Change {
	older, olderRepeats := normalize(older)
	newer, newerRepeats := normalize(newer)
	if olderRepeats || newerRepeats {
		return []Change{{Old: older, New: newer}}
	}
	return appendChanges(nil, nil, older, newer)
}

// CompareVariants is [Compare] for a definition that has only what its variants agree on. A part
// that it lacks for that reason is given with each new value that a variant has, in place of its removal.
func CompareVariants(older, agreed []byte, variants [][]byte) []Change {
	changes := Compare(older, agreed)
	if older == nil {
		return changes
	}
	for _, variant := range variants {
		for _, change := range Compare(older, variant) {
			isSamePart := func(other Change) bool { return slices.Equal(other.Path, change.Path) }
			isRemoval := func(other Change) bool { return isSamePart(other) && other.New == nil }
			isRepeat := func(other Change) bool { return isSamePart(other) && bytes.Equal(other.New, change.New) }
			if change.New != nil && !rawjson.Has(agreed, change.Path) && !slices.ContainsFunc(changes, isRepeat) {
				changes = append(slices.DeleteFunc(changes, isRemoval), change)
			}
		}
	}
	slices.SortStableFunc(changes, func(a, b Change) int { return slices.Compare(a.Path, b.Path) })
	return changes
}

func appendChanges(changes []Change, path []string, older, newer []byte) []Change {
	if bytes.Equal(older, newer) {
		return changes
	}
	areObjects := bytes.HasPrefix(older, []byte("{")) && bytes.HasPrefix(newer, []byte("{"))
	if !areObjects || len(path) == maxPathLength {
		return append(changes, Change{Path: path, Old: older, New: newer})
	}
	values := map[string][2][]byte{}
	for side, object := range [][]byte{older, newer} {
		_ = rawjson.Members(object, maxDepth, func(key string, value []byte) { // It is valid.
			pair := values[key]
			pair[side] = value
			values[key] = pair
		})
	}
	for _, key := range slices.Sorted(maps.Keys(values)) {
		changes = appendChanges(changes, append(slices.Clip(path), key), values[key][0], values[key][1])
	}
	return changes
}

// A ListChange has the names of the tools in which two lists differ.
type ListChange struct {
	Added, Changed, Removed []string
}

// CompareLists returns how a source's tools differ from those that it had before.
func CompareLists(older, newer []tool.Item) ListChange {
	before := map[string][]byte{}
	for _, item := range firstOfEachName(older) {
		before[item.Name] = item.JSON
	}
	var change ListChange
	for _, item := range firstOfEachName(newer) {
		old, existed := before[item.Name]
		delete(before, item.Name)
		switch {
		case !existed:
			change.Added = append(change.Added, item.Name)
		case !bytes.Equal(old, item.JSON) && Digest(old) != Digest(item.JSON):
			change.Changed = append(change.Changed, item.Name)
		}
	}
	change.Removed = slices.Sorted(maps.Keys(before))
	return change
}

// firstOfEachName returns the tools less those whose name an earlier one has.
func firstOfEachName(tools []tool.Item) []tool.Item {
	seen := map[string]bool{}
	return slices.DeleteFunc(slices.Clone(tools), func(item tool.Item) bool {
		repeated := seen[item.Name]
		seen[item.Name] = true
		return repeated
	})
}
