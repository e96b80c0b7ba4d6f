package gateway_test

import (
	"encoding/json"
	"fmt"
	"testing"

	"github.com/meshlite/meshlite/internal/testkit"
	"github.com/meshlite/meshlite/runtime"
	"github.com/meshlite/meshlite/test/internal/nodetest"
)

// test/js runs the scripts themselves, which takes the engine.
func TestAClientOfTheCodeViewFindsToolsAndReadsTheirTypes(t *testing.T) {
	t.Parallel()
	node := nodetest.New(t, runtime.Config{
		Expose: "code",
		Pinned: []string{"text/*"},
		Access: []runtime.Rule{{Who: []string{"local"}, Deny: []string{"math/secret"}}},
	})
	testkit.Must(t, runtime.AddFunc(node, "math/add", "Add two numbers", nodetest.Add))
	testkit.Must(t, runtime.AddFunc(node, "math/secret", "Add two numbers", nodetest.Add))
	nodetest.AddHandler(t, node, "text/hello", nodetest.Says("hello"))
	url := nodetest.Serve(t, node)
	listed := func(url, version string) string {
		var tools []struct{ Name string }
		list := nodetest.DialHTTP(t, url, version, "").Request("tools/list", `{}`)
		testkit.Must(t, json.Unmarshal([]byte(list.At("result", "tools")), &tools))
		return fmt.Sprint(tools)
	}

	for _, version := range []string{nodetest.Legacy, nodetest.Modern} {
		if got := listed(url, version); got != "[{describe_tool} {find_tools} {run_code} {text__hello}]" {
			t.Errorf("the code view lists %s", got)
		}
		c := nodetest.DialHTTP(t, url+"?expose=code", version, "")
		call := func(name, arguments string) string {
			return c.Request("tools/call", fmt.Sprintf(`{"name":%q,"arguments":%s}`, name, arguments)).At("result")
		}
		found := call("find_tools", `{"query":"add numbers"}`)
		testkit.WantContains(t, found, "math__add")
		testkit.WantOmits(t, found, "secret")
		for _, name := range []string{"math__add", "math/add"} {
			testkit.WantContains(t, call("describe_tool", fmt.Sprintf(`{"name":%q}`, name)), "math__add(args: {", "a: number;", "b?: number;", "sum: number;")
		}
		testkit.WantContains(t, call("describe_tool", `{"name":"math__secret"}`), "no tool named")
		testkit.WantContains(t, call("run_code", `{"code":"return 1"}`), `"isError":true`, "Config.JS.Bundler")
	}

	testkit.WantOmits(t, listed(url+"?expose=all", nodetest.Modern), "run_code")
	testkit.Must(t, node.SetAccess([]runtime.Rule{{Who: []string{"local"}, Deny: []string{runtime.ScriptAddress}}}))
	testkit.WantOmits(t, listed(url, nodetest.Modern), "run_code")
}
