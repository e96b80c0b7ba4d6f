package declarations

import (
	"net/url"
	"strconv"
	"strings"

	"github.com/meshlite/meshlite/internal/rawjson"
)

// maxJSONDepth is beyond what a node lets into a definition by default.
const maxJSONDepth = 10_000

// A value is JSON that is parsed a level at a time, in the order of its members. One place in a
// definition is always the same *value. Nil stands for what is absent, and has all the methods.
type value struct {
	raw    []byte
	parsed bool

	names    []string
	members  map[string]*value
	elements []*value
}

func (v *value) startsWith(c byte) bool { return v != nil && len(v.raw) > 0 && v.raw[0] == c }

func (v *value) isObject() bool { return v.startsWith('{') }

func (v *value) isArray() bool { return v.startsWith('[') }

func (v *value) is(json string) bool { return v != nil && string(v.raw) == json }

// parse keeps what comes ahead of a syntax error. Of repeated members, the last counts.
func (v *value) parse() {
	if v.parsed {
		return
	}
	v.parsed = true
	if v.isArray() {
		_ = rawjson.Elements(v.raw, maxJSONDepth, func(element []byte) {
			v.elements = append(v.elements, &value{raw: element})
		})
		return
	}
	v.members = map[string]*value{}
	_ = rawjson.Members(v.raw, maxJSONDepth, func(name string, member []byte) {
		name = strings.ToValidUTF8(name, "\uFFFD")
		if v.members[name] == nil {
			v.names = append(v.names, name)
		}
		v.members[name] = &value{raw: member}
	})
}

func (v *value) member(name string) *value {
	if v == nil {
		return nil
	}
	v.parse()
	return v.members[name]
}

func (v *value) memberNames() []string {
	if v == nil {
		return nil
	}
	v.parse()
	return v.names
}

func (v *value) list() []*value {
	if v == nil {
		return nil
	}
	v.parse()
	return v.elements
}

// text returns "" for anything but a string.
func (v *value) text() string {
	if v == nil {
		return ""
	}
	text, _ := rawjson.String(v.raw)
	return strings.ToValidUTF8(text, "\uFFFD")
}

var pointerEscapes = strings.NewReplacer("~1", "/", "~0", "~")

// follow returns what a $ref points at within v, and the last segment of its path. It returns nil
// for a reference to another document, or to nothing.
func (v *value) follow(ref string) (target *value, lastSegment string) {
	pointer, err := url.PathUnescape(ref)
	if err != nil {
		pointer = ref
	}
	segments := strings.SplitN(pointer, "/", maxDepth)
	if segments[0] != "#" {
		return nil, ""
	}
	target = v
	for _, segment := range segments[1:] {
		lastSegment = pointerEscapes.Replace(segment)
		index, err := strconv.Atoi(lastSegment)
		if err == nil && index >= 0 && index < len(target.list()) {
			target = target.list()[index]
		} else {
			target = target.member(lastSegment)
		}
	}
	return target, lastSegment
}
