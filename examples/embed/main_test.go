package main

import (
	"bufio"
	"os/exec"
	"strings"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/meshlite/meshlite/internal/testkit"
)

func TestAClientReadsTheNoteThatTheProgramAdded(t *testing.T) {
	cmd := exec.CommandContext(t.Context(), testkit.Program(t, "examples/embed"), "-listen", "127.0.0.1:0")
	cmd.Dir, cmd.Stderr, cmd.Env = testkit.Root(t), t.Output(), append(cmd.Environ(), "TMPDIR="+t.TempDir())
	stdout, err := cmd.StdoutPipe()
	if err == nil {
		err = cmd.Start()
	}
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = cmd.Wait() })

	url, serving := "", false
	for lines := bufio.NewScanner(stdout); !serving && lines.Scan(); {
		url, serving = strings.CutPrefix(lines.Text(), "serving ")
	}
	client, err := mcp.NewClient(&mcp.Implementation{Name: "test"}, nil).Connect(t.Context(), &mcp.StreamableClientTransport{Endpoint: url}, nil)
	if err != nil {
		t.Fatal(err)
	}
	defer client.Close()
	result, err := client.CallTool(t.Context(), &mcp.CallToolParams{Name: "notes__list"})
	if err != nil {
		t.Fatal(err)
	}
	if text := result.Content[0].(*mcp.TextContent).Text; !strings.Contains(text, "2 + 3 = 5") {
		t.Errorf("the notes are %s", text)
	}
}
