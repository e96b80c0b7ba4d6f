package main

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// An mcpClient is a program that keeps a list of MCP servers.
type mcpClient struct {
	name string
	// key is what its file calls the list.
	key string
	// projectFile starts at the working folder, and userFile is absolute. Either may be "".
	projectFile, userFile string
}

func knownClients() []mcpClient {
	under := func(dir func() (string, error), parts ...string) string {
		base, err := dir()
		if err != nil {
			return ""
		}
		return filepath.Join(append([]string{base}, parts...)...)
	}
	return []mcpClient{
		{"claude-code", "mcpServers", ".mcp.json", under(os.UserHomeDir, ".claude.json")},
		{"claude-desktop", "mcpServers", "", under(os.UserConfigDir, "Claude", "claude_desktop_config.json")},
		{"cursor", "mcpServers", filepath.Join(".cursor", "mcp.json"), under(os.UserHomeDir, ".cursor", "mcp.json")},
		{"vscode", "servers", filepath.Join(".vscode", "mcp.json"), under(os.UserConfigDir, "Code", "User", "mcp.json")},
	}
}

func clientNames() []string {
	var names []string
	for _, client := range knownClients() {
		names = append(names, client.name)
	}
	return names
}

// findClient takes a name however it is spelled: "VS Code", "vs-code" or "vscode".
func findClient(name string) (mcpClient, bool) {
	plain := strings.NewReplacer("-", "", "_", "", " ", "")
	for _, client := range knownClients() {
		if strings.EqualFold(plain.Replace(client.name), plain.Replace(name)) {
			return client, true
		}
	}
	return mcpClient{}, false
}

func (c mcpClient) files() []string {
	return slices.DeleteFunc([]string{c.projectFile, c.userFile}, func(path string) bool { return path == "" })
}
