// Package configfile reads JSON with comments, or TOML, as people and other programs write it,
// into tagged structs. Every problem comes with its file, line and column, and none
// quotes a value, which may be a secret. In TOML, only a mistake of syntax has a line.
//
// A field's key is its json tag. Its config tag may say:
//
//	path       a relative path starts at the file's folder
//	strict     a near miss of this key, or an unknown key further in, is an error and not a warning
//	isolated   a problem in an entry of this map goes to the entry's Err field, and does not fail the file
//	alias=KEY  another program's key for the same thing
//
// A variable that cannot be expanded fails only the nearest enclosing struct that has
// a field "Err error", which receives the cause. With no such struct it fails the file.
// A field "Redact []string" receives what variables brought in, so that logs can hide it.
//
// Start at [Read], which parses a file, and [File.Decode], which fills a struct from it.
// A [Document] edits one.
package configfile

import (
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/tailscale/hujson"
)

// A Problem is something wrong at one place in a file.
type Problem struct {
	File         string
	Line, Column int
	Message      string
}

func (p *Problem) Error() string {
	if p.Line == 0 {
		return p.File + ": " + p.Message
	}
	return fmt.Sprintf("%s:%d:%d: %s", p.File, p.Line, p.Column, p.Message)
}

// A File is a parsed configuration file.
type File struct {
	// Dir is the absolute path of the file's folder.
	Dir string

	// Warnings are the problems that did not stop the reading.
	Warnings []*Problem

	// IsTOML says that the file's name ends in .toml.
	IsTOML bool

	// HasOtherSettings says that the file is mostly another program's, so that
	// [File.Decode] passes over its unknown top-level keys in silence.
	HasOtherSettings bool

	name string // the path, as it was given
	text string // which the offsets in root refer to
	root hujson.Value
}

// Read parses the file at path, which must hold one object, or nothing.
func Read(path string) (*File, error) {
	data, err := ReadBytes(path)
	if err != nil {
		return nil, err
	}
	return Parse(path, data)
}

// Parse is [Read] for a file at path that has, or is about to have, these bytes.
func Parse(path string, data []byte) (*File, error) {
	dir, err := filepath.Abs(filepath.Dir(path))
	if err != nil {
		return nil, err
	}
	text, guessed, err := decodeText(path, data)
	if err != nil {
		return nil, err
	}
	f := &File{Dir: dir, IsTOML: strings.EqualFold(filepath.Ext(path), ".toml"), name: path, text: text}
	if guessed {
		firstNonASCII := strings.IndexFunc(text, func(r rune) bool { return r >= utf8.RuneSelf })
		f.warn(firstNonASCII, "the file is not in UTF-8, and was read as Windows-1252")
	}
	parse := f.parse
	if f.IsTOML {
		parse = f.parseTOML
	}
	if err := parse(); err != nil {
		return nil, err
	}
	if f.root.Value.Kind() != '{' {
		return nil, f.problem(f.root.StartOffset, "the file must hold an object, in { }, not %s", describe(f.root))
	}
	return f, nil
}

// clientSettings are the files in which editors and agents keep their settings for a project.
var clientSettings = []string{
	".codex/config.toml", ".cursor/mcp.json", ".devcontainer/devcontainer.json", ".gemini/settings.json",
	".opencode/opencode.json", ".opencode/opencode.jsonc", ".roo/mcp.json", ".vscode/mcp.json",
	".vscode/settings.json", ".zed/settings.json",
}

// IsClientSettings reports whether the file is a client's own, in its settings folder.
func (f *File) IsClientSettings() bool {
	return slices.Contains(clientSettings, filepath.Base(f.Dir)+"/"+filepath.Base(f.name))
}

// Workspace returns the folder that ${workspaceFolder} stands for: the project, if the
// file is among an editor's settings for one, and otherwise the file's own folder.
func (f *File) Workspace() string {
	if folder := filepath.Base(f.Dir); folder == ".vscode" || folder == ".cursor" || f.IsClientSettings() {
		return filepath.Dir(f.Dir)
	}
	return f.Dir
}

// Root returns the file's object. [File.Decode] sees what is changed in it.
func (f *File) Root() *hujson.Object { return f.root.Value.(*hujson.Object) }

// Warn adds a warning about a value of this file.
func (f *File) Warn(value hujson.Value, format string, args ...any) {
	f.warn(value.StartOffset, format, args...)
}

// Members returns the members of the object that keys lead to, as they were written.
func (f *File) Members(keys ...string) []hujson.ObjectMember {
	value := f.root
	for _, key := range keys {
		value = member(value, key)
	}
	return members(value)
}

// ProblemAt returns a problem located at a value of this file.
func (f *File) ProblemAt(value hujson.Value, format string, args ...any) *Problem {
	return f.problem(value.StartOffset, format, args...)
}

// Locate gives a place in the file to an error, or to each of several that are joined,
// if its text starts with a key such as "mesh.listen". Any other gets the file's name.
func (f *File) Locate(err error) error {
	if err == nil {
		return nil
	}
	var located []error
	for _, message := range strings.Split(err.Error(), "\n") {
		if offset := keyOffset(f.root, message); offset >= 0 {
			located = append(located, f.problem(offset, "%s", message))
		} else {
			located = append(located, fmt.Errorf("%s: %s", f.name, message))
		}
	}
	return errors.Join(located...)
}

// keyOffset finds the innermost member that the start of text leads to, or gives -1.
func keyOffset(value hujson.Value, text string) int {
	for _, m := range members(value) {
		if rest, ok := strings.CutPrefix(text, Key(m)); ok && strings.IndexAny(rest, ".:[ ") == 0 {
			return max(m.Name.StartOffset, keyOffset(m.Value, rest[1:]))
		}
	}
	return -1
}

func (f *File) problem(offset int, format string, args ...any) *Problem {
	if f.IsTOML { // Its parser does not say where a value was.
		return &Problem{File: f.name, Message: fmt.Sprintf(format, args...)}
	}
	offset = min(max(offset, 0), len(f.text))
	before := f.text[:offset]
	lineStart := strings.LastIndexByte(before, '\n') + 1
	return &Problem{
		File:    f.name,
		Line:    1 + strings.Count(before, "\n"),
		Column:  1 + utf8.RuneCountInString(before[lineStart:]),
		Message: fmt.Sprintf(format, args...),
	}
}

// maxWarnings keeps a large file of some other program from flooding the log.
const maxWarnings = 100

func (f *File) warn(offset int, format string, args ...any) {
	switch {
	case len(f.Warnings) < maxWarnings:
		f.Warnings = append(f.Warnings, f.problem(offset, format, args...))
	case len(f.Warnings) == maxWarnings:
		f.Warnings = append(f.Warnings, f.problem(offset, "further warnings are left out"))
	}
}

// Key returns the name of a member.
func Key(m hujson.ObjectMember) string { return m.Name.Value.(hujson.Literal).String() }

func members(value hujson.Value) []hujson.ObjectMember {
	if object, ok := value.Value.(*hujson.Object); ok {
		return object.Members
	}
	return nil
}

// member returns the value of an object's key, or the zero Value.
func member(value hujson.Value, key string) hujson.Value {
	for _, m := range members(value) {
		if Key(m) == key {
			return m.Value
		}
	}
	return hujson.Value{}
}

// describe names the kind of a value for an error, and never quotes text or a number.
func describe(value hujson.Value) string {
	switch value.Value.Kind() {
	case '{':
		return "an object"
	case '[':
		return "a list"
	case '"':
		return "text"
	case '0':
		return "a number"
	default:
		return value.Value.(hujson.Literal).String()
	}
}
