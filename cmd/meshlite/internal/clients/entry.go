package clients

import (
	"bytes"
	"encoding/json"
	"slices"

	"github.com/pelletier/go-toml/v2"
)

// entryName is what a client calls the node.
const entryName = "meshlite"

// A Connection is how a client reaches a node: by a command, or else at a URL.
type Connection struct {
	Command string
	Args    []string
	URL     string
}

// Exposing returns the connection for a client that is shown one view of the tools. The empty view
// leaves that to the node's configuration.
func (c Connection) Exposing(view string) Connection {
	switch {
	case view == "":
	case c.URL != "":
		c.URL += "?expose=" + view
	default:
		c.Args = append(slices.Clip(c.Args), "--expose", view)
	}
	return c
}

// An Entry is a connection in the keys of one client.
type Entry struct {
	key    string
	fields entryFields
}

type entryFields struct {
	Type string `json:"type,omitempty" toml:"type,omitempty"`
	// Command is a string, or for opencode a list that has the arguments too.
	Command   any      `json:"command,omitempty" toml:"command,omitempty"`
	Args      []string `json:"args,omitempty" toml:"args,omitempty"`
	URL       string   `json:"url,omitempty" toml:"url,omitempty"`
	HTTPURL   string   `json:"httpUrl,omitempty" toml:"-"`
	ServerURL string   `json:"serverUrl,omitempty" toml:"-"`
}

// Entry returns the connection as the client wants it written.
func (c Client) Entry(connection Connection) Entry {
	if connection.URL != "" {
		return Entry{key: c.key, fields: c.httpFields(connection.URL)}
	}
	fields := entryFields{Command: connection.Command, Args: connection.Args}
	switch c.Name {
	case "opencode":
		fields = entryFields{Type: "local", Command: append([]string{connection.Command}, connection.Args...)}
	case "claude-code", "claude-desktop", "cursor", "vscode", "cline", "roo":
		fields.Type = "stdio"
	}
	return Entry{key: c.key, fields: fields}
}

func (c Client) httpFields(url string) entryFields {
	switch c.Name {
	case "gemini-cli":
		return entryFields{HTTPURL: url}
	case "windsurf":
		return entryFields{ServerURL: url}
	case "codex", "zed":
		return entryFields{URL: url}
	case "opencode":
		return entryFields{Type: "remote", URL: url}
	case "cline":
		return entryFields{Type: "streamableHttp", URL: url}
	case "roo":
		return entryFields{Type: "streamable-http", URL: url}
	default:
		return entryFields{Type: "http", URL: url}
	}
}

func (e Entry) isTOML() bool { return e.key == "mcp_servers" }

// Snippet returns a whole file of the client's that has only this entry.
func (e Entry) Snippet() []byte {
	if e.isTOML() {
		// The header is written alone, since a file may have its own for [mcp_servers].
		body, _ := toml.Marshal(e.fields) // Strings always encode.
		return append([]byte("["+e.key+"."+entryName+"]\n"), body...)
	}
	return encodeJSON(map[string]map[string]entryFields{e.key: {entryName: e.fields}}, "", "  ")
}

// encodeJSON returns a value of strings as indented lines, with a final line break.
func encodeJSON(value any, prefix, indent string) []byte {
	var text bytes.Buffer
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false)
	encoder.SetIndent(prefix, indent)
	_ = encoder.Encode(value) // Strings always encode.
	return text.Bytes()
}
