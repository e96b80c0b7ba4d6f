package suggest

import "testing"

func TestNearest(t *testing.T) {
	known := []string{"command", "args", "env", "url", "mcpServers", "notes/add", "notes/list"}
	for typed, want := range map[string]string{
		"comand":      "command",
		"commnad":     "command",
		"arg":         "args",
		"evn":         "env",
		"URL":         "url",
		"mcp_servers": "mcpServers",
		"notes.add":   "notes/add",
		"note/lsit":   "notes/list",
		"description": "",
		"id":          "",
		"":            "",
	} {
		if got := Nearest(typed, known); got != want {
			t.Errorf("Nearest(%q) = %q, want %q", typed, got, want)
		}
	}
}
