package runtime_test

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/meshlite/meshlite/runtime"
)

func TestAClientOfTheSearchViewFindsDescribesAndCalls(t *testing.T) {
	cfg := runtime.Config{Expose: "search", Pinned: []string{"notes/*"}, Access: []runtime.Rule{{Who: []string{"local"}, Deny: []string{"**/secret_*"}}}}
	node := newNode(t, cfg)
	must(t, runtime.AddFunc(node, "math/add", "Sum two numbers", addNumbers))
	must(t, runtime.AddFunc(node, "math/secret_sum", "Sum numbers secretly", addNumbers))
	addHandler(t, node, "notes/list", says("none"))
	addHandler(t, node, "notes/secret_list", says("none"))
	client, err := mcp.NewClient(&mcp.Implementation{Name: "test"}, nil).Connect(t.Context(), node.TransportFor(runtime.StreamOptions{}), nil)
	must(t, err)
	defer client.Close()

	var names []string
	for listed, err := range client.Tools(t.Context(), nil) {
		must(t, err)
		names = append(names, listed.Name)
	}
	if want := "[call_tool describe_tool find_tools notes__list]"; fmt.Sprint(names) != want {
		t.Errorf("got the tools %v, want %s", names, want)
	}
	for _, c := range []struct{ tool, arguments, want string }{
		{"find_tools", `{"query":"summing a number"}`, `{"tools":[{"name":"math__add","description":"Sum two numbers"}]}`},
		{"find_tools", `{"query":"math/secret_sum"}`, `{"tools":[{"name":"math__add","description":"Sum two numbers"}]}`},
		{"find_tools", `{}`, `needs a "query"`},
		{"describe_tool", `{"name":"math__add"}`, "the first number"},
		{"describe_tool", `{"name":"math__secret_sum"}`, "no tool named"},
		{"call_tool", `{"name":"math__add","arguments":{"a":1234567890123456789}}`, "1234567890123456789"},
		{"call_tool", `{"name":"math/add","arguments":"{\"a\":2}"}`, `{"sum":2}`},
		{"call_tool", `{"name":"math__add","arguments":[1]}`, "must be a JSON object"},
		{"call_tool", `{"name":"math__secret_sum","arguments":{"a":1}}`, "no tool named"},
	} {
		result, err := client.CallTool(t.Context(), &mcp.CallToolParams{Name: c.tool, Arguments: json.RawMessage(c.arguments)})
		must(t, err)
		if got := result.Content[0].(*mcp.TextContent).Text; !strings.Contains(got, c.want) {
			t.Errorf("%s %s gave %s, want %s", c.tool, c.arguments, got, c.want)
		}
	}

	must(t, runtime.AddFunc(node, "math/product", "Multiply two numbers", addNumbers))
	if found := node.Search(t.Context(), "multiply", 5); len(found) != 1 || found[0].Address != "math/product" {
		t.Errorf("a new tool was not found: %+v", found)
	}
}
