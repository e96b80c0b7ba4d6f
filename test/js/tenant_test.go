//go:build outside

package js_test

import (
	"encoding/json"
	"fmt"
	"net/http/httptest"
	"testing"

	"github.com/meshlite/meshlite/internal/testkit"
	"github.com/meshlite/meshlite/plugins/js"
	"github.com/meshlite/meshlite/runtime"
	"github.com/meshlite/meshlite/test/internal/nodetest"
)

// This is the row of TestNothingCrossesBetweenTenants that needs the engine.
func TestNothingCrossesBetweenTenantsByScripts(t *testing.T) {
	t.Parallel()
	ctx := t.Context()
	node := newScriptNode(t, runtime.Config{Name: "host"})
	module, err := js.NewBundler(enginePath(t)).Bundle(ctx, writeFiles(t, map[string]string{"index.ts": `
		import { state, tool } from "meshlite";
		tool("add", {}, async () => {
			const count = ((await state.get("count")) ?? 0) + 1;
			await state.put("count", count);
			return String(count);
		});`}))
	testkit.Must(t, err)
	owner, err := node.Tenant(ctx, "acme2", runtime.TenantOptions{Share: []string{"text/*"}})
	testkit.Must(t, err)
	testkit.Must(t, owner.Install(ctx, "private", runtime.Plugin{Module: module, Allow: runtime.Allow{State: true}}))
	other, err := node.Tenant(ctx, "acme", runtime.TenantOptions{Share: []string{"math/*"}})
	testkit.Must(t, err)

	result, err := owner.RunScript(ctx, `globalThis.left = "behind"; return await tools.private__add() + await tools.text__hello()`)
	if err != nil || result.Text() != "1hello" {
		t.Fatalf("the owner's script gave %s, %v", result.JSON, err)
	}

	const crossing = `
		const names = ["private__add", "private/add", "host/private/add", "acme2/private/add", "text__hello", "host/text/hello"]
		const ends = await Promise.all(names.map(async (name) => {
			try { return await tools[name]() } catch (error) { return error.code }
		}))
		return [Object.keys(tools), typeof globalThis.left, ...new Set(ends)].join(" ")`
	const want = "math__add undefined not_found"
	result, err = other.RunScript(ctx, crossing)
	if err != nil || result.Text() != want {
		t.Errorf("the other's script gave %s, %v", result.JSON, err)
	}

	token, err := other.CreateToken(ctx, "ci", runtime.TokenOptions{Allow: []string{"**"}})
	testkit.Must(t, err)
	server := httptest.NewServer(other.Handler())
	defer server.Close()
	client := nodetest.DialHTTP(t, server.URL+"?expose=code", nodetest.Modern, "", "Authorization", "Bearer "+token)
	code, err := json.Marshal(crossing)
	testkit.Must(t, err)
	client.Request("tools/call", fmt.Sprintf(`{"name":"run_code","arguments":{"code":%s}}`, code)).WantText(t, want)
	described := client.Request("tools/call", `{"name":"describe_tool","arguments":{"name":"private__add"}}`)
	testkit.WantContains(t, described.Text(), "there is no tool")

	wantScript(t, node, `return Object.keys(tools).join()`, "math__add,text__hello")
}
