package clients

// This file adds an entry to a client's file. It only inserts text, so every comment, key and
// line ending stays as it was, and it leaves alone any file in which it cannot do that.

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"unicode/utf8"

	"github.com/pelletier/go-toml/v2"

	"github.com/meshlite/meshlite/cmd/meshlite/internal/userfile"
	"github.com/meshlite/meshlite/internal/configfile"
)

var errOtherEntry = errors.New(`it has another entry called "` + entryName + `"; remove that one first`)

// AddTo adds the entry to the file at path, which it creates if need be. It reports false if
// the file already had the entry. After an error the file is as it was.
func (e Entry) AddTo(path string) (added bool, err error) {
	return userfile.Edit(path, func(before []byte) ([]byte, error) {
		// This bounds the file's size and depth, and explains its mistakes.
		_, err := configfile.Parse(path, before)
		if problem, ok := errors.AsType[*configfile.Problem](err); ok && problem.Line > 0 {
			return nil, fmt.Errorf("line %d: %s", problem.Line, problem.Message)
		}
		if err != nil {
			return nil, err
		}
		return e.insertInto(before)
	})
}

func (e Entry) insertInto(file []byte) ([]byte, error) {
	if !utf8.Valid(file) || bytes.IndexByte(file, 0) >= 0 {
		return nil, errors.New("it is not in UTF-8")
	}
	text := bytes.TrimPrefix(file, []byte("\ufeff"))
	mark := bytes.Clone(file[:len(file)-len(text)])
	newline := []byte("\n")
	if bytes.Contains(text, []byte("\r\n")) {
		newline = []byte("\r\n")
	}
	var err error
	switch {
	case len(bytes.TrimSpace(text)) == 0:
		text = e.Snippet()
	case e.isTOML():
		text, err = e.appendTOML(text, newline)
	default:
		text, err = e.insertJSON(text)
	}
	return append(mark, text...), err
}

func (e Entry) appendTOML(text, newline []byte) ([]byte, error) {
	var before, snippet, after map[string]any
	if err := errors.Join(toml.Unmarshal(text, &before), toml.Unmarshal(e.Snippet(), &snippet)); err != nil {
		return nil, err
	}
	entryOf := func(file map[string]any) any {
		servers, _ := file[e.key].(map[string]any)
		return servers[entryName]
	}
	switch existing := entryOf(before); {
	case reflect.DeepEqual(existing, entryOf(snippet)):
		return text, nil
	case existing != nil:
		return nil, errOtherEntry
	}
	addition := append([]byte("\n"), e.Snippet()...)
	if !bytes.HasSuffix(text, []byte("\n")) {
		addition = append([]byte("\n"), addition...)
	}
	text = append(bytes.Clone(text), bytes.ReplaceAll(addition, []byte("\n"), newline)...)
	if err := toml.Unmarshal(text, &after); err != nil || entryOf(after) == nil {
		return nil, fmt.Errorf("its %s is written in a way that no table can be added to", e.key)
	}
	return text, nil
}

func (e Entry) insertJSON(text []byte) ([]byte, error) {
	document, err := configfile.NewDocument(text)
	if err != nil {
		return nil, err
	}
	ours := encodeJSON(e.fields, "", "")
	existing, err := document.Get(e.key, entryName)
	switch {
	case err != nil:
		return nil, err
	case existing == nil:
		if err := document.Add(ours, e.key, entryName); err != nil {
			return nil, err
		}
		return document.Bytes()
	case isSameJSON(existing, ours):
		return text, nil
	default:
		return nil, errOtherEntry
	}
}

func isSameJSON(a, b []byte) bool {
	var first, second any
	err := errors.Join(json.Unmarshal(a, &first), json.Unmarshal(b, &second))
	return err == nil && reflect.DeepEqual(first, second)
}
