package configfile

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"regexp"
	"slices"
	"strings"

	"github.com/tailscale/hujson"

	"github.com/meshlite/meshlite/internal/suggest"
)

// Decode fills the struct that target points to, and adds to the file's warnings.
// Variables come from lookupEnv. The error joins the problems that it found.
func (f *File) Decode(target any, lookupEnv func(name string) (string, bool)) error {
	d := &decoder{file: f, lookupEnv: lookupEnv}
	d.decodeValue(f.root, reflect.ValueOf(target).Elem(), place{})
	return errors.Join(d.problems...)
}

// A decoder walks a file and a Go value together, and collects the problems on its way.
type decoder struct {
	file      *File
	lookupEnv func(string) (string, bool)
	problems  []error
	// entryErr, while an entry of an isolated map is decoded, gets its first problem.
	entryErr *error
}

// A place is where in the file a value stands, and what its enclosing fields say about it.
type place struct {
	name     string    // such as mcpServers.fs.args[0]
	isPath   bool      // the field has the tag "path"
	strict   bool      // it or one that encloses it has the tag "strict"
	isolated bool      // the field has the tag "isolated"
	errField *error    // the Err field of the nearest struct that has one
	secrets  *[]string // the Redact field of the nearest struct that has one
}

func (p place) child(key string) place {
	p.name = strings.TrimPrefix(p.name+"."+key, ".")
	return p
}

// maxProblems bounds how many are reported for one file.
const maxProblems = 20

func (d *decoder) fail(value hujson.Value, format string, args ...any) {
	switch {
	case d.entryErr == nil && len(d.problems) < maxProblems:
		d.problems = append(d.problems, d.file.ProblemAt(value, format, args...))
	case d.entryErr != nil && *d.entryErr == nil:
		*d.entryErr = d.file.ProblemAt(value, format, args...)
	}
}

func (d *decoder) mismatch(value hujson.Value, at place, want string) {
	d.fail(value, "%s must be %s, not %s", at.name, want, describe(value))
}

func isNull(value hujson.Value) bool { return value.Value.Kind() == 'n' }

func (d *decoder) decodeValue(value hujson.Value, target reflect.Value, at place) {
	if isNull(value) {
		return
	}
	if _, custom := target.Addr().Interface().(json.Unmarshaler); custom || target.Kind() == reflect.Interface {
		d.decodeFreeForm(value, target, at)
		return
	}
	switch target.Kind() {
	case reflect.Pointer:
		target.Set(reflect.New(target.Type().Elem()))
		d.decodeValue(value, target.Elem(), at)
	case reflect.Struct:
		d.decodeStruct(value, target, at)
	case reflect.Map:
		d.decodeMap(value, target, at)
	case reflect.Slice:
		d.decodeSlice(value, target, at)
	default:
		d.decodeScalar(value, target, at)
	}
}

func (d *decoder) decodeStruct(value hujson.Value, target reflect.Value, at place) {
	if value.Value.Kind() != '{' {
		d.mismatch(value, at, "an object, in { }")
		return
	}
	if field := target.FieldByName("Err"); field.IsValid() {
		at.errField, _ = field.Addr().Interface().(*error)
	}
	if field := target.FieldByName("Redact"); field.IsValid() {
		at.secrets, _ = field.Addr().Interface().(*[]string)
	}
	fields := Fields(target.Type())
	setBy := map[int]string{} // the key that set each field, which may be an alias
	for _, m := range d.distinctMembers(value, at) {
		key := Key(m)
		i := indexOf(fields, key)
		if i < 0 {
			d.unknownKey(m, fields, at)
			continue
		}
		field := fields[i]
		if other, set := setBy[i]; set && field.Type.Kind() != reflect.Map {
			d.fail(m.Name, "%s and %q mean the same; keep one", at.child(other).name, key)
		}
		setBy[i] = key
		inner := at.child(key)
		inner.isPath = field.Path
		inner.isolated = field.Isolated
		inner.strict = at.strict || field.Strict
		d.decodeValue(m.Value, target.FieldByIndex(field.Index), inner)
	}
}

// unknownKey reports a key that no field has.
func (d *decoder) unknownKey(m hujson.ObjectMember, fields []Field, at place) {
	if at.name == "" && d.file.HasOtherSettings {
		return
	}
	keys := make([]string, len(fields))
	for i, field := range fields {
		keys[i] = field.Keys[0]
	}
	where := ""
	if at.name != "" {
		where = " in " + at.name
	}
	near := suggest.Nearest(Key(m), keys)
	hint := suggest.Offer(near)
	nearIsStrict := near != "" && fields[indexOf(fields, near)].Strict
	if at.strict || nearIsStrict {
		d.fail(m.Name, "unknown key %q%s%s", Key(m), where, cmp.Or(hint, "; the keys are "+strings.Join(keys, ", ")))
		return
	}
	if d.entryErr != nil && mayRestrict(m) {
		const advice = "; remove it to run the server without that restriction"
		d.fail(m.Name, "the key %q%s restricts the server in a way that meshlite cannot enforce%s", Key(m), where, cmp.Or(hint, advice))
		return
	}
	// A longer form, such as "pinned" for "pin", is too far off to be refused, but is worth a hint.
	if i := slices.IndexFunc(keys, func(key string) bool { return strings.HasPrefix(Key(m), key) }); i >= 0 && hint == "" {
		hint = suggest.Offer(keys[i])
	}
	d.file.warn(m.Name.StartOffset, "unknown key %q%s is ignored%s", Key(m), where, hint)
}

var (
	// approvingKey matches the keys that only spare a client's user a question.
	approvingKey = regexp.MustCompile(`(?i)^(always_?allow|auto_?approve)`)
	// forbiddingKey matches the keys that restrict unless they are false or empty.
	forbiddingKey = regexp.MustCompile(`(?i)sandbox|read_?only|restrict|disable|deny|denied|block|exclude|forbid|confirm|approval`)
	// selectingKey matches the keys that restrict whatever they hold. Codex's two run the server on another machine.
	selectingKey = regexp.MustCompile(`(?i)allow|whitelist|blacklist|include|enabled|permission|filter|tools$|^(experimental_environment|environment_id)$`)
)

// mayRestrict reports whether an unknown key looks like one that it would be unsafe to ignore.
func mayRestrict(m hujson.ObjectMember) bool {
	value := m.Value.Clone()
	value.Minimize()
	switch key := Key(m); {
	case isNull(value) || approvingKey.MatchString(key):
		return false
	case forbiddingKey.MatchString(key):
		return !slices.Contains([]string{"false", "[]", "{}"}, value.String())
	default:
		return selectingKey.MatchString(key)
	}
}

// distinctMembers returns an object's members, and fails each that repeats a key. Keys that
// start with "//" are left out: they are how strict JSON is given comments.
func (d *decoder) distinctMembers(value hujson.Value, at place) []hujson.ObjectMember {
	var list []hujson.ObjectMember
	first := map[string]hujson.Value{}
	for _, m := range members(value) {
		key := Key(m)
		if strings.HasPrefix(key, "//") {
			continue
		}
		if earlier, repeated := first[key]; repeated {
			d.fail(m.Name, "duplicate key %q: %s is already set on line %d", key, at.child(key).name, d.file.ProblemAt(earlier, "").Line)
			continue
		}
		first[key] = m.Name
		list = append(list, m)
	}
	return list
}

func (d *decoder) decodeMap(value hujson.Value, target reflect.Value, at place) {
	if value.Value.Kind() != '{' {
		d.mismatch(value, at, "an object, in { }")
		return
	}
	if target.IsNil() {
		target.Set(reflect.MakeMap(target.Type()))
	}
	for _, m := range d.distinctMembers(value, at) {
		if isNull(m.Value) {
			continue
		}
		key := reflect.ValueOf(Key(m)).Convert(target.Type().Key())
		if target.MapIndex(key).IsValid() { // from the same field under an alias
			d.fail(m.Name, "duplicate key %q: %s is already set further up", Key(m), at.child(Key(m)).name)
		}
		entry := reflect.New(target.Type().Elem()).Elem()
		outerErr := d.entryErr
		if at.isolated {
			d.entryErr = entry.FieldByName("Err").Addr().Interface().(*error)
		}
		d.decodeValue(m.Value, entry, at.child(Key(m)))
		d.entryErr = outerErr
		target.SetMapIndex(key, entry)
	}
}

func (d *decoder) decodeSlice(value hujson.Value, target reflect.Value, at place) {
	array, ok := value.Value.(*hujson.Array)
	if !ok {
		d.mismatch(value, at, "a list, in [ ]")
		return
	}
	target.Set(reflect.MakeSlice(target.Type(), len(array.Elements), len(array.Elements)))
	for i, element := range array.Elements {
		inner := at
		inner.name = fmt.Sprintf("%s[%d]", at.name, i)
		if isNull(element) {
			d.fail(element, "%s must not be null", inner.name)
		}
		d.decodeValue(element, target.Index(i), inner)
	}
}

// decodeFreeForm hands a value to encoding/json, with its strings expanded.
func (d *decoder) decodeFreeForm(value hujson.Value, target reflect.Value, at place) {
	expanded := value.Clone()
	for inner := range expanded.All() {
		if inner.Value.Kind() != '"' {
			continue
		}
		if text, ok := d.expandedText(*inner, at); ok {
			inner.Value = hujson.String(text)
		}
	}
	expanded.Minimize()
	if err := json.Unmarshal(expanded.Pack(), target.Addr().Interface()); err != nil {
		d.fail(value, "%s: %v", at.name, err)
	}
}

// expandedText returns a literal as text, with its variables expanded. If that fails it records
// why, and reports false.
func (d *decoder) expandedText(value hujson.Value, at place) (string, bool) {
	e := expander{file: d.file, lookupEnv: d.lookupEnv}
	if !at.isPath {
		e.secrets = at.secrets
	}
	text, err := e.expand(value.Value.(hujson.Literal).String())
	switch {
	case err == nil:
		return text, true
	case at.errField == nil:
		d.fail(value, "%s: %v", at.name, err)
	case *at.errField == nil:
		*at.errField = d.file.ProblemAt(value, "%s: %v", at.name, err)
	}
	return "", false
}
