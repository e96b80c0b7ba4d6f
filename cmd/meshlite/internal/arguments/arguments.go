// Package arguments turns what a person types into a tool's JSON arguments. [Read] parses
// the words, and [Words.JSON] gives each the type that the tool's [Schema] asks for.
package arguments

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"github.com/tailscale/hujson"

	"github.com/meshlite/meshlite/internal/configfile"
	"github.com/meshlite/meshlite/internal/suggest"
	"github.com/meshlite/meshlite/tool"
)

// maxInput bounds a file of arguments. The node has its own, lower limit.
const maxInput = tool.GiB

// ErrBinary is the cause of an error for a file that is not text.
var ErrBinary = errors.New("is binary, and JSON holds only text; encode it as the tool asks, such as with base64")

// Words are a call's arguments as they were typed, with the files that they name read.
type Words struct {
	// Guessed names the files that were in no Unicode encoding, and were read as Windows-1252.
	Guessed []string

	base  json.RawMessage // the one JSON object, or nil
	pairs []pair
}

// A pair is one word that sets a key.
type pair struct {
	key, value string
	form       pairForm
}

type pairForm uint8

const (
	typed    pairForm = iota // key=value
	fromFile                 // key=@file
	literal                  // key:=json
)

// Read takes at most one JSON object (typed out, as @FILE, or as "-" for stdin), and
// any number of key=value, key=@FILE and key:=JSON, which go on top of it.
func Read(words []string, stdin io.Reader) (Words, error) {
	var w Words
	for _, word := range words {
		key, value, isPair := strings.Cut(word, "=")
		var err error
		start := strings.TrimSpace(word)
		namesFile := word == "-" || (strings.HasPrefix(word, "@") && !isPair)
		switch {
		case namesFile || strings.HasPrefix(start, "{"):
			err = w.setBase(word, stdin)
		case isPair && key != "" && !strings.HasPrefix(start, "["):
			err = w.addPair(key, value, stdin)
		default:
			err = fmt.Errorf("%.40q is neither a JSON object, key=value, @FILE nor -", word)
		}
		if err != nil {
			return Words{}, err
		}
	}
	return w, nil
}

func (w *Words) setBase(word string, stdin io.Reader) (err error) {
	if w.base != nil {
		return errors.New("give the arguments as one JSON object; quote it so that the shell keeps it whole")
	}
	data := []byte(word)
	if word == "-" || word[0] == '@' {
		data, err = w.readFile(strings.TrimPrefix(word, "@"), stdin)
		if err != nil {
			return err
		}
	}
	if err := json.Unmarshal(data, &w.base); err != nil {
		if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
			err = fmt.Errorf("at byte %d: %w", syntax.Offset, err)
		}
		return fmt.Errorf("the arguments are not valid JSON: %w", err)
	}
	if w.base[0] != '{' {
		return errors.New("the arguments must be a JSON object, in { }")
	}
	return nil
}

func (w *Words) addPair(key, value string, stdin io.Reader) error {
	p := pair{key: key, value: value}
	name, isLiteral := strings.CutSuffix(key, ":")
	switch {
	case isLiteral && !json.Valid([]byte(value)):
		return fmt.Errorf("what follows %s= is not valid JSON", key)
	case isLiteral:
		p.key = name
		p.form = literal
	case strings.HasPrefix(value, "@@"):
		p.value = value[1:]
	case strings.HasPrefix(value, "@"):
		data, err := w.readFile(value[1:], stdin)
		if errors.Is(err, ErrBinary) {
			return fmt.Errorf("%s: %w", key, err)
		}
		if err != nil {
			return fmt.Errorf("%s: %w (write @@ for text that starts with @)", key, err)
		}
		p.value = string(data)
		p.form = fromFile
	}
	w.pairs = append(w.pairs, p)
	return nil
}

func (w *Words) readFile(path string, stdin io.Reader) ([]byte, error) {
	data, guessed, err := ReadText(path, stdin)
	if guessed {
		w.Guessed = append(w.Guessed, path)
	}
	return data, err
}

// ReadText returns the text of a file, or of stdin if path is "-", in UTF-8. guessed says that it
// was in no Unicode encoding, and was read as Windows-1252.
func ReadText(path string, stdin io.Reader) (text []byte, guessed bool, err error) {
	from := stdin
	if path != "-" {
		file, err := os.Open(path)
		if err != nil {
			return nil, false, err
		}
		defer file.Close()
		from = file
	}
	data, err := io.ReadAll(io.LimitReader(from, int64(maxInput)+1))
	if len(data) > int(maxInput) {
		return nil, false, fmt.Errorf("%s is larger than %v", path, maxInput)
	}
	if err != nil {
		return nil, false, err
	}
	text, guessed = configfile.ToUTF8(data)
	if bytes.IndexByte(text, 0) >= 0 {
		return nil, false, fmt.Errorf("%s %w", path, ErrBinary)
	}
	return text, guessed, nil
}

// Empty reports whether no word was given.
func (w Words) Empty() bool { return w.base == nil && len(w.pairs) == 0 }

// JSON returns the arguments. A key given several times makes a list, and "a.b" sets b
// inside a, unless the schema has a property of that very name.
func (w Words) JSON(schema Schema) (json.RawMessage, error) {
	base := w.base
	if base == nil {
		base = json.RawMessage("{}")
	}
	if len(w.pairs) == 0 {
		return base, nil
	}
	root, err := hujson.Parse(bytes.Clone(base))
	if err != nil {
		return nil, err
	}
	for i, p := range w.pairs {
		sameKey := func(other pair) bool { return other.key == p.key }
		if slices.ContainsFunc(w.pairs[:i], sameKey) {
			continue
		}
		given := slices.DeleteFunc(slices.Clone(w.pairs), func(other pair) bool { return !sameKey(other) })
		if err := setMember(root.Value.(*hujson.Object), schema, p.key, given); err != nil {
			return nil, fmt.Errorf("argument %s: %w", p.key, err)
		}
	}
	return root.Pack(), nil
}

// setMember sets the member of object that a key, which may have dots in it, leads to.
func setMember(object *hujson.Object, schema Schema, key string, given []pair) error {
	names := schema.Names()
	name, inner, nested := strings.Cut(key, ".")
	if slices.Contains(names, key) {
		name = key
		nested = false
	}
	if schema.isClosed() && !slices.Contains(names, name) {
		if hint := suggest.Hint(name, names); hint != "" || len(names) == 0 {
			return errors.New("the tool takes no such argument" + hint)
		}
		return errors.New("the tool takes only " + strings.Join(names, ", "))
	}
	slot := slotFor(object, name)
	if nested {
		if _, ok := slot.Value.(*hujson.Object); !ok {
			slot.Value = &hujson.Object{}
		}
		return setMember(slot.Value.(*hujson.Object), schema.Property(name), inner, given)
	}
	value, err := valueOf(given, schema.Property(name))
	if err == nil {
		*slot, err = hujson.Parse(value)
	}
	return err
}

// slotFor returns where the value of an object's member goes, and adds the member if need be.
func slotFor(object *hujson.Object, name string) *hujson.Value {
	i := slices.IndexFunc(object.Members, func(m hujson.ObjectMember) bool { return configfile.Key(m) == name })
	if i < 0 {
		i = len(object.Members)
		object.Members = append(object.Members, hujson.ObjectMember{Name: hujson.Value{Value: hujson.String(name)}})
	}
	return &object.Members[i].Value
}

// valueOf reads all that was given for one key.
func valueOf(given []pair, schema Schema) (json.RawMessage, error) {
	types := schema.Types()
	isList := slices.Contains(types, "array")
	first := given[0]
	isOneItem := first.form == fromFile && isList && typeOf(first.value) != "array" // commas in a file do not split it
	switch {
	case len(given) == 1 && first.form == literal:
		return json.RawMessage(strings.TrimSpace(first.value)), nil
	case len(given) == 1 && !isOneItem:
		return schema.Value(first.value)
	case len(types) > 0 && !isList:
		return nil, errors.New("it is given twice, and is not a list")
	}
	words := make([]string, len(given))
	for i, p := range given {
		if p.form == literal {
			return nil, errors.New("with := give the whole list once")
		}
		words[i] = p.value
	}
	return schema.list(words)
}

// ReadValue takes any one JSON value: typed out, as @FILE, or as "-" for stdin.
func ReadValue(word string, stdin io.Reader) (json.RawMessage, error) {
	data := []byte(word)
	if word == "-" || strings.HasPrefix(word, "@") {
		var err error
		data, err = new(Words).readFile(strings.TrimPrefix(word, "@"), stdin)
		if err != nil {
			return nil, err
		}
	}
	var value json.RawMessage
	if err := json.Unmarshal(data, &value); err != nil {
		return nil, fmt.Errorf(`the value is not valid JSON, in which text is written as '"text"': %w`, err)
	}
	return value, nil
}
