// Package clientfile reads the files in which MCP clients keep their servers, and rewrites
// them into meshlite's keys. A file that already has those passes through unchanged.
//
// The rewriting is done on the parsed text, so comments and the places of values survive it.
// A key that has no equivalent stays, for the decoder to warn of or to refuse.
//
// Start at [Read].
package clientfile

import (
	"cmp"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"unicode"

	"github.com/tailscale/hujson"

	"github.com/meshlite/meshlite/internal/configfile"
	"github.com/meshlite/meshlite/tool"
)

// ListKeys are the top-level keys under which a rewritten file may have servers.
var ListKeys = []string{"mcpServers", "servers", "context_servers", "mcp_servers"}

// A File is a client's file after its rewriting.
type File struct {
	*configfile.File

	// Servers are the file's entries, in its order.
	Servers []*Server

	dialect dialect
	rules   Rules
}

// A Server is one entry of a file.
type Server struct {
	// Name is the client's name for it, which its rules use. The member's key is the source's name.
	Name string
	*hujson.ObjectMember

	file *File
}

// Read reads a file as its client would if it were started in the folder project.
func Read(path, project string) (*File, error) {
	data, err := configfile.ReadBytes(path)
	if err != nil {
		return nil, err
	}
	return Parse(path, data, project)
}

// Parse is [Read] for a file at path that has these bytes.
func Parse(path string, data []byte, project string) (*File, error) {
	parsed, err := configfile.Parse(path, data)
	if err != nil {
		return nil, err
	}
	f := &File{File: parsed}
	root := object{parsed.Root()}
	f.detectDialect(root, filepath.Base(path))
	local := claudeProject(root, project)
	f.rules = slices.Concat(claudeRules(root), claudeRules(local), geminiRules(root), opencodeRules(root), zedRules(root))
	f.gatherServers(root, local, project)
	f.dropClientKeys(root)
	f.nameServers()
	for _, server := range f.Servers {
		server.rewrite()
	}
	f.Restrict(f.rules)
	return f, nil
}

// gatherServers moves the servers that a client keeps further in to the top-level list, and fills in f.Servers.
func (f *File) gatherServers(root, local object, project string) {
	var nested []hujson.ObjectMember
	for _, settings := range []object{root, root.object("settings"), root.object("customizations", "vscode")} {
		section := settings.object("mcp")
		nested = slices.Concat(nested, section.object("servers").members(), settings.object("mcp.servers").members())
		if inputs := section.get("inputs"); inputs != nil && root.get("inputs") == nil {
			root.set("inputs", *inputs)
		}
	}
	if f.dialect == opencode {
		nested = opencodeServers(root.object("mcp"))
	}
	if f.dialect == claudePlugin {
		nested = root.members()
		root.Members = nil
	}
	for _, member := range local.object("mcpServers").members() {
		// A project's server hides the user's of that name, and runs in the project.
		root.object("mcpServers").take(configfile.Key(member))
		if entry := asObject(&member.Value); entry.get("command") != nil && entry.get("cwd") == nil {
			entry.set("cwd", text(escapeVariables(project), member.Name))
		}
		nested = append(nested, member)
	}
	if len(nested) > 0 {
		for _, key := range []string{"mcp", "mcp.servers", "projects"} {
			root.take(key)
		}
		if list := root.child("mcpServers"); list.exists() {
			list.Members = append(list.Members, nested...)
		}
	}
	for _, key := range ListKeys {
		members := root.object(key).members()
		for i, member := range members {
			name := configfile.Key(member)
			if !strings.HasPrefix(name, "//") && member.Value.Value.Kind() != 'n' {
				f.Servers = append(f.Servers, &Server{Name: name, ObjectMember: &members[i], file: f})
			}
		}
	}
}

// dropClientKeys removes the top-level keys that have been read, and those that mean something else to meshlite.
func (f *File) dropClientKeys(root object) {
	keys := map[dialect][]string{
		codex:    {"plugins", "models"},
		opencode: {"plugins"},
		zed:      {"journal", "log"},
	}[f.dialect]
	if len(f.rules) > 0 {
		keys = append(keys, ruleKeys...)
	}
	for _, key := range keys {
		root.take(key)
	}
}

// nameServers gives another name to each server whose own cannot be that of a source.
func (f *File) nameServers() {
	const maxStem = 120 // This leaves room for a number.
	taken := map[string]bool{}
	for _, server := range f.Servers {
		taken[server.Name] = true
	}
	for _, server := range f.Servers {
		if tool.CheckName(server.Name) == nil {
			continue
		}
		stem := strings.Map(func(r rune) rune {
			if r == '/' || r == '*' || unicode.IsControl(r) {
				return '-'
			}
			return r
		}, cmp.Or(server.Name, "server"))
		stem = strings.ToValidUTF8(stem[:min(len(stem), maxStem)], "")
		name := stem
		for n := 2; taken[name]; n++ {
			name = fmt.Sprintf("%s-%d", stem, n)
		}
		taken[name] = true
		server.key().Value = hujson.String(name)
		f.Warn(*server.key(), "%.130q cannot be the name of a source, so this server is called %q", server.Name, name)
	}
}

// Rules returns what the file says of the servers of its client's other files: its own rules, and
// the entries that only turn off a server or tools which another file defines. If the file
// outranks the other, as a project's does the user's, what any entry turns off holds for its namesake.
func (f *File) Rules(outranks bool) Rules {
	rules := slices.Clone(f.rules)
	for _, server := range f.Servers {
		if outranks || !server.IsDefined() {
			rules = append(rules, overrideRule(server))
		}
	}
	return rules
}

// Restrict turns off the servers and tools that the rules do.
func (f *File) Restrict(rules Rules) {
	for _, server := range f.Servers {
		if server.entry().exists() {
			for _, rule := range rules {
				rule(server)
			}
		}
	}
}

// IsDefined reports whether the entry says how to reach the server. One that a client's extension
// provides does not, nor does one that only changes the entry of another file.
func (s *Server) IsDefined() bool { return s.entry().hasAny("command", "url", "serverUrl") }

func (s *Server) entry() object      { return asObject(&s.Value) }
func (s *Server) key() *hujson.Value { return &s.ObjectMember.Name }

// MentionsServers reports whether anything in the file, at any depth, looks like a server.
func (f *File) MentionsServers() bool {
	root := hujson.Value{Value: f.Root()}
	for value := range root.All() {
		entry := asObject(value)
		isHook := entry.text("type") == "command"
		if entry.hasAny("command", "cmd", "url", "serverUrl", "httpUrl") && !isHook {
			return true
		}
	}
	return len(f.Servers) > 0
}
