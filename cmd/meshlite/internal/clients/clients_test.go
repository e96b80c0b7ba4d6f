package clients

import (
	"fmt"
	"os"
	"path/filepath"
	goruntime "runtime"
	"slices"
	"strings"
	"testing"

	"github.com/meshlite/meshlite/internal/testkit"
	"github.com/meshlite/meshlite/runtime"
)

func clientOn(t *testing.T, name, system string, env map[string]string) Client {
	t.Helper()
	client, ok := Find(Known(System{OS: system, Getenv: func(name string) string { return env[name] }}, t.TempDir()), name)
	if !ok {
		t.Fatalf("%s is not known", name)
	}
	return client
}

func TestEachSystemHasItsPaths(t *testing.T) {
	root := t.TempDir()
	const store = "Local/Packages/Claude_pzs8sxrjxfjjc/LocalCache/Roaming/Claude/claude_desktop_config.json"
	testkit.Must(t, createFile(filepath.Join(root, store), nil))
	for _, c := range []struct{ client, system, variable, want string }{
		{"Claude Desktop", "windows", "", "Roaming/Claude/claude_desktop_config.json"},
		{"Claude Desktop", "windows", "LOCALAPPDATA", store},
		{"Claude Desktop", "darwin", "", "Library/Application Support/Claude/claude_desktop_config.json"},
		{"Claude Code", "linux", "CLAUDE_CONFIG_DIR", "Local/.claude.json"},
		{"Gemini", "linux", "GEMINI_CLI_HOME", "Local/.gemini/settings.json"},
		{"Codex", "linux", "CODEX_HOME", "Local/config.toml"},
		{"Zed", "darwin", "", ".config/zed/settings.json"},
		{"Zed", "windows", "", "Roaming/Zed/settings.json"},
		{"opencode", "windows", "", ".config/opencode/opencode.json"},
		{"Roo Code", "linux", "XDG_CONFIG_HOME", "Local/Code/User/globalStorage/rooveterinaryinc.roo-cline/settings/mcp_settings.json"},
	} {
		env := map[string]string{"HOME": root, "USERPROFILE": root, "APPDATA": root + "/Roaming", c.variable: root + "/Local"}
		if got := InUse(clientOn(t, c.client, c.system, env).UserFiles); got != filepath.Join(root, c.want) {
			t.Errorf("%s on %s: got %s, want %s", c.client, c.system, got, c.want)
		}
	}
}

func TestEveryClientsEntryIsReadBack(t *testing.T) {
	for _, name := range Names() {
		for _, connection := range []Connection{{Command: `C:\it's here\m`, Args: []string{"serve", `"é"`}}, {URL: "http://127.0.0.1:1/mcp"}} {
			client := clientOn(t, name, "linux", map[string]string{"HOME": t.TempDir()})
			path := InUse(client.UserFiles)
			for _, wantAdded := range []bool{true, false} {
				if added, err := client.Entry(connection).AddTo(path); err != nil || added != wantAdded {
					t.Fatalf("%s: added is %v, %v", name, added, err)
				}
			}
			cfg, err := runtime.ReadConfig(path, nil)
			got := cfg.Servers["meshlite"]
			if err != nil || cfg.Warnings != nil || got.Command != connection.Command || got.URL != connection.URL || !slices.Equal(got.Args, connection.Args) {
				t.Errorf("%s: got %+v, %v, %q", name, got, err, cfg.Warnings)
			}
		}
	}
}

func createFile(path string, text []byte) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	return os.WriteFile(path, text, 0o600)
}

// addToFile adds an entry to a client's file that holds before, and returns what it then holds.
func addToFile(t *testing.T, name, before string) (string, error) {
	t.Helper()
	client := clientOn(t, name, "linux", map[string]string{"HOME": t.TempDir()})
	path := InUse(client.UserFiles)
	testkit.Must(t, createFile(path, []byte(before)))
	_, addErr := client.Entry(Connection{URL: "u"}).AddTo(path)
	after, err := os.ReadFile(path)
	testkit.Must(t, err)
	return string(after), addErr
}

func TestAddingAnEntryOnlyInsertsText(t *testing.T) {
	for _, c := range []struct{ client, before, want string }{
		{"zed", "{}", "{\n  \"context_servers\": {\n    \"meshlite\": {\n      \"url\": \"u\"\n    }\n  }\n}"},
		{
			"zed",
			"\ufeff// mine\r\n{\r\n\t\"n\": 1.50e400,\r\n\t\"context_servers\": {\r\n\t\t\"a\": {} // about a\r\n\t}\r\n} // end",
			"\ufeff// mine\r\n{\r\n\t\"n\": 1.50e400,\r\n\t\"context_servers\": {\r\n\t\t\"a\": {}, // about a\r\n\t\t\"meshlite\": {\r\n\t\t\t\"url\": \"u\"\r\n\t\t}\r\n\t}\r\n} // end",
		},
		{"zed", "{\"context_servers\": {\"a\": {},}}\n", "{\"context_servers\": {\"a\": {},\n    \"meshlite\": {\n      \"url\": \"u\"\n    },\n  }}\n"},
		{"codex", "# mine\r\n[mcp_servers]\r\na.url = 'v' # end", "# mine\r\n[mcp_servers]\r\na.url = 'v' # end\r\n\r\n[mcp_servers.meshlite]\r\nurl = 'u'\r\n"},
	} {
		if got, err := addToFile(t, c.client, c.before); err != nil || got != c.want {
			t.Errorf("\n got %q, %v\nwant %q", got, err, c.want)
		}
	}
}

func TestAFileThatCannotTakeTheEntryIsLeftAlone(t *testing.T) {
	for _, c := range []struct{ client, before, want string }{
		{"zed", `{"a": 1`, "ends too soon"},
		{"zed", "{\x00}\x00", "not in UTF-8"},
		{"zed", "{\"a\": \"\xe9\"}", "not in UTF-8"},
		{"zed", `{"context_servers": []}`, "not an object"},
		{"zed", `{"context_servers": {}, "context_servers": {}}`, "twice"},
		{"zed", `{"context_servers": {"meshlite": {"url": "u", "enabled": false}}}`, "another entry"},
		{"codex", "mcp_servers = { a = { url = 'v' } }", "no table can be added"},
		{"codex", "[mcp_servers.meshlite]\nurl = 'v'", "another entry"},
	} {
		if got, err := addToFile(t, c.client, c.before); got != c.before || !strings.Contains(fmt.Sprint(err), c.want) {
			t.Errorf("%q became %q, with %v", c.before, got, err)
		}
	}
}

func TestAddingAnEntryKeepsALinkAndThePermissions(t *testing.T) {
	if goruntime.GOOS == "windows" {
		t.Skip("Windows has no such permissions")
	}
	dir := t.TempDir()
	target := filepath.Join(dir, "dotfiles", "mcp.json")
	link := filepath.Join(dir, "mcp.json")
	testkit.Must(t, createFile(target, []byte("{}")))
	testkit.Must(t, os.Symlink(target, link))
	entry := clientOn(t, "cursor", "linux", nil).Entry(Connection{URL: "u"})

	testkit.Must(t, os.Chmod(target, 0o440))
	_, err := entry.AddTo(link)
	testkit.WantContains(t, fmt.Sprint(err), "read-only")

	testkit.Must(t, os.Chmod(target, 0o640))
	_, err = entry.AddTo(link)
	testkit.Must(t, err)
	info, err := os.Stat(target)
	testkit.Must(t, err)
	if info.Mode().Perm() != 0o640 || info.Size() == int64(len("{}")) {
		t.Errorf("the link's target has the mode %v and %d bytes", info.Mode(), info.Size())
	}
}
