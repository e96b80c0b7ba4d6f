//go:build outside

package js_test

import (
	"context"
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"

	"github.com/meshlite/meshlite/internal/testkit"
	"github.com/meshlite/meshlite/plugins/js"
	"github.com/meshlite/meshlite/runtime"
	"github.com/meshlite/meshlite/test/internal/nodetest"
	"github.com/meshlite/meshlite/tool"
)

// withScripts returns a change that lets a node run scripts.
func withScripts(t testing.TB) func(*runtime.Config) {
	return func(cfg *runtime.Config) {
		cfg.JS = warmJS(t)
		nodetest.SharePluginCache(t)(cfg)
	}
}

// newScriptNode starts a node with the tools math/add and text/hello.
func newScriptNode(t *testing.T, cfg runtime.Config) *runtime.Node {
	t.Helper()
	withScripts(t)(&cfg)
	node := nodetest.New(t, cfg)
	testkit.Must(t, runtime.AddFunc(node, "math/add", "Add two numbers", nodetest.Add))
	nodetest.AddHandler(t, node, "text/hello", nodetest.Says("hello"))
	return node
}

// scriptTexts returns the texts of a script's result.
func scriptTexts(t *testing.T, result tool.Result) []string {
	t.Helper()
	var body struct{ Content []struct{ Text string } }
	testkit.Must(t, json.Unmarshal(result.JSON, &body))
	var texts []string
	for _, content := range body.Content {
		texts = append(texts, content.Text)
	}
	return texts
}

// wantScript checks that a script succeeds with exactly these texts.
func wantScript(t *testing.T, node *runtime.Node, code, want string, options ...runtime.CallOption) {
	t.Helper()
	result, err := node.RunScript(t.Context(), code, options...)
	if err != nil || result.IsError || result.Text() != want {
		t.Errorf("%.200s\ngave %.2000s and %v, want %q", code, result.JSON, err, want)
	}
}

// thrownBy returns the text of a script that must throw.
func thrownBy(t *testing.T, node *runtime.Node, code string, options ...runtime.CallOption) string {
	t.Helper()
	result, err := node.RunScript(t.Context(), code, options...)
	if err != nil || !result.IsError {
		t.Errorf("%.200s\ngave %.2000s and %v, want it to throw", code, result.JSON, err)
	}
	return result.Text()
}

// codeOfCall is a script's function that gives the code and the outcome of a call that fails.
const codeOfCall = "const codeOf = (call) => call.then(() => 'ran', (e) => `${e.code} ${e.outcome}`);\n"

func TestAScriptGivesItsValueAndThenItsConsole(t *testing.T) {
	t.Parallel()
	node := newScriptNode(t, runtime.Config{})
	nodetest.AddHandler(t, node, "odd-source/a-b", nodetest.Says(`{"stays":"text"}`))
	for code, want := range map[string]string{
		`return "a \"string\"\né 😀"`:          "a \"string\"\né 😀",
		`return {list: [1, null], "<": true}`: `{"list":[1,null],"<":true}`,
		``:                                    "null",
		"#!/usr/bin/env meshlite\r\nreturn 1 // last":                                        "1",
		`return await tools.math__add({a: 1, b: 2})`:                                         `{"sum":3}`,
		"```ts\nreturn `fenced` as string\n```\n":                                            "fenced",
		`return tools.text__hello()`:                                                         "hello",
		`return tools["text/hello"]({})`:                                                     "hello",
		`return typeof await tools["odd-source__a-b"]()`:                                     "string",
		`return [Object.keys(tools).sort(), "math__add" in tools, "other" in tools]`:         `[["math__add","odd-source__a-b","text__hello"],true,false]`,
		`await new Promise((r) => setTimeout(r, 1)); return new URL("b", "http://h/a").href`: "http://h/b",
		`interface P { a: number }; enum E { A = "x", B = 2, C }
		 const seen = new Set<string>(["s"]); const f = <T,>(v: T): T => v;
		 return [f<P>({a: 1} as P).a, E.A, E.C, ...seen]`: `[1,"x",3,"s"]`,
	} {
		wantScript(t, node, code, want)
	}

	result, err := node.RunScript(t.Context(), `console.log("one", {a: 1}); console.error("two"); return 3`)
	testkit.Must(t, err)
	if got := fmt.Sprintf("%q", scriptTexts(t, result)); got != `["3" "one { a: 1 }\ntwo"]` {
		t.Errorf("the texts are %s", got)
	}
	result, err = node.RunScript(t.Context(), `[1, 2].forEach(async (a) => { await tools.math__add({a, b: 0}) }); return "done"`)
	testkit.Must(t, err)
	testkit.WantContains(t, result.Text(), "done\n", "without waiting for 2 of its calls", "None of them had begun")
}

func TestAFailedScriptGivesItsLineAndItsCalls(t *testing.T) {
	t.Parallel()
	node := newScriptNode(t, runtime.Config{})
	nodetest.AddHandler(t, node, "bad/crash", nodetest.Fails(tool.Errorf(tool.Crashed, tool.Unknown, "it broke")))
	const start = "type N = number\n\ninterface Sum {\n  sum: N\n}\nconst s: Sum = await tools.math__add({a: 1, b: 2}); /é+😀/u.test('é')\n"
	const ran = "Calls that had already run:\n1. math__add {\"a\":1,\"b\":2} (line 6): ok"
	for end, want := range map[string][]string{
		"s.missing.deeper": {"TypeError", "at line 7: s.missing.deeper", ran},
		"function f() {\n  throw new Error('mine')\n}\nf()":               {"mine\n    at line 8: throw", "at line 10: f()", ran},
		"console.log('before'); throw {own: 1}":                           {`{"own":1}`, "after line 6", ran, "\nbefore"},
		"\nawait tools.math__add({a: 1, b: -1})":                          {"(tool_error, unknown)", "at line 8", ran, "(line 8): the tool failed"},
		"await tools.bad__crash()":                                        {"it broke (crashed, unknown)", "at line 7", "2. bad__crash {} (line 7): crashed, and may have run"},
		"await tools.math_add({})":                                        {`did you mean "math__add"?`, "(not_found, not_run)", "at line 7"},
		"await tools.math__add([1])":                                      {"must be one object (invalid, not_run)", "at line 7"},
		"Promise.reject(new Error('lost'))\nawait tools.text__hello()":    {"unhandled rejection: lost", "at line 7"},
		"await new Promise(() => {})":                                     {"can never settle", "at line 7", ran},
		"const fixed = 1; fixed = 2":                                      {"'fixed' is read-only", "at line 7"},
		"const a = {}; a.a = a; return a":                                 {"circular", ran},
		"let x = ;\nreturn 1":                                             {"SyntaxError", "at line 7: let x = ;", "No call had run"},
		"if (s) {\n":                                                      {"SyntaxError", "brackets do not match", "at line 7"},
		"import fs from 'fs'":                                             {"SyntaxError", "at line 7", "no imports"},
		"for (let i = 0; i < 60; i++) await tools.text__hello()\nthrow 1": {"50. text__hello", "and 11 more of text__hello: ok"},
	} {
		testkit.WantContains(t, thrownBy(t, node, start+end), want...)
	}

	wantScript(t, node, `return (await Promise.allSettled([tools.bad__crash()]))[0].reason`,
		`{"tool":"bad__crash","code":"crashed","outcome":"unknown","message":"bad: it broke"}`)
	result, err := node.Call(t.Context(), runtime.ScriptAddress, map[string]int{"code": 1})
	testkit.Must(t, err)
	testkit.WantContains(t, result.Text(), `needs "code"`)
}

func TestAScriptsCallsOverlapAndEndWithIt(t *testing.T) {
	t.Parallel()
	node := newScriptNode(t, runtime.Config{})
	entered := make(chan context.Context)
	open := make(chan struct{})
	nodetest.AddHandler(t, node, "slow/wait", func(ctx context.Context, call *tool.Call) (tool.Result, error) {
		entered <- ctx
		select {
		case <-open:
			return tool.Structured(call.Arguments), nil
		case <-ctx.Done():
			return tool.Result{}, ctx.Err()
		}
	})

	ctx, cancel := context.WithCancel(t.Context())
	failed := make(chan error, 1)
	go func() {
		_, err := node.RunScript(ctx, "await tools.text__hello()\nawait tools.slow__wait()")
		failed <- err
	}()
	inner := testkit.Receive(t, "the call", entered)
	cancel()
	testkit.Receive(t, "its end", inner.Done())
	nodetest.WantFailure(t, testkit.Receive(t, "the script's end", failed), tool.Cancelled, tool.Unknown,
		"at line 2", "1. text__hello (line 1): ok", "2. slow__wait (line 2): cancelled, and may have run")

	// A drain waits for a script, and serves the calls that it has yet to make.
	ended := make(chan struct{})
	go func() {
		defer close(ended)
		wantScript(t, node, `const all = await Promise.all([1, 2, 3].map((n) => tools.slow__wait({n})))
			return all.map((r) => r.n) + await tools.text__hello()`, "1,2,3hello")
	}()
	for range 3 {
		testkit.Receive(t, "a call, while the others wait", entered)
	}
	closed := make(chan error)
	go func() { closed <- node.Close() }()
	testkit.Eventually(t, "the node drains", node.Draining)
	_, err := node.RunScript(t.Context(), "return 1")
	nodetest.WantFailure(t, err, tool.Unavailable, tool.NotRun, "stopping")
	close(open)
	testkit.Receive(t, "the script's end", ended)
	testkit.Must(t, testkit.Receive(t, "the node's end", closed))
}

func TestAScriptCallsAsItsCaller(t *testing.T) {
	t.Parallel()
	node := newScriptNode(t, runtime.Config{Access: []runtime.Rule{
		{Who: []string{"group:staff"}, Allow: []string{"text/*", "who/*", "app/*", "math/*"}, Deny: []string{"text/secret"}, Confirm: []string{"math/add"}},
		{Who: []string{"user:slow"}, Rate: "3/h"},
		{Who: []string{"user:banned"}, Deny: []string{runtime.ScriptAddress}},
	}})
	reached := func(context.Context, *tool.Call) (tool.Result, error) {
		t.Error("a script reached a tool that it may not use")
		return tool.Text(""), nil
	}
	nodetest.AddHandler(t, node, "text/secret", reached)
	nodetest.AddHandler(t, node, "other/tool", reached)
	testkit.Must(t, node.AddSource(t.Context(), "app", sourceOf(
		`{"name":"refresh","inputSchema":{"type":"object"},"_meta":{"ui":{"visibility":["app"]}}}`, reached), tool.Settings{}))
	describeCaller := func(ctx context.Context, call *tool.Call) (tool.Result, error) {
		_, hasDeadline := ctx.Deadline()
		caller := call.Caller
		return tool.Text(fmt.Sprint(caller.Identity, caller.Groups, caller.OnBehalfOf, caller.Headers, call.Trace.Parent, hasDeadline)), nil
	}
	testkit.Must(t, node.AddSource(t.Context(), "who", sourceOf(
		`{"name":"ami","inputSchema":{"type":"object"}}`, describeCaller), tool.Settings{ForwardHeaders: []string{"Authorization"}}))

	ada := runtime.As("user:ada", "staff")
	withDetails := func(call *tool.Call) {
		call.Caller.Headers = map[string][]string{"Authorization": {"Bearer a"}, "X-Other": {"b"}}
		call.Trace.Parent = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"
	}
	direct := nodetest.CallText(t, node, "who/ami", nil, ada, withDetails)
	testkit.WantContains(t, direct, "user:ada", "staff", "Bearer a", "b7ad6b7169203331")
	wantScript(t, node, `return tools.who__ami()`, direct, ada, withDetails)

	wantScript(t, node, `return Object.keys(tools).sort().join()`, "math__add,text__hello,who__ami", ada)
	for _, name := range []string{"text__secret", "text/secret", node.Name() + "/text/secret", "other__tool", "app__refresh", "refresh", runtime.ScriptAddress} {
		wantScript(t, node, codeOfCall+fmt.Sprintf(`return codeOf(tools[%q]({code: ""}))`, name), "not_found not_run", ada)
	}
	testkit.WantOmits(t, thrownBy(t, node, `await tools.text__secre()`, ada), "text__secret")

	const add = codeOfCall + `return codeOf(tools.math__add({a: 1, b: 1}))`
	wantScript(t, node, add, "denied not_run", ada)
	wantScript(t, node, add, "denied not_run", ada, nodetest.Answers(`{"action":"decline"}`))
	wantScript(t, node, add, "ran", ada, nodetest.Answers(`{"action":"accept"}`))

	// The script is the first of the three calls.
	wantScript(t, node, codeOfCall+`const got = []; for (let i = 0; i < 3; i++) got.push(await codeOf(tools.text__hello())); return got.join()`,
		"ran,ran,overloaded not_run", runtime.As("user:slow", "staff"))
	for _, identity := range []tool.Identity{"user:banned", "plugin:ungranted", "peer:other"} {
		_, err := node.RunScript(t.Context(), "return 1", runtime.As(identity, "staff"))
		nodetest.WantFailure(t, err, tool.NotFound, tool.NotRun)
	}
}

func TestAScriptUsesItsCallersOwnCredentials(t *testing.T) {
	t.Parallel()
	server := runtime.Server{Command: testkit.Program(t, "test/testdata/mcpserver"), Credentials: "caller", Env: map[string]string{"KEY": "${caller:KEY}"}}
	node := newScriptNode(t, runtime.Config{
		Access:  []runtime.Rule{{Who: []string{"user:*"}, Allow: []string{"**"}}},
		Servers: map[string]runtime.Server{"up": server},
	})
	const code = `return JSON.stringify(await tools.up__about()).match(/KEY=([\w:]+)/)[1]`
	nodetest.AddHandler(t, node, "test/nest", func(ctx context.Context, _ *tool.Call) (tool.Result, error) { return node.RunScript(ctx, code) })
	for _, identity := range []tool.Identity{"user:ann", "user:bob", tool.Program} {
		testkit.Must(t, node.Credentials("up", identity).SetSecret(t.Context(), "KEY", "of_"+string(identity)))
		wantScript(t, node, code, "of_"+string(identity), runtime.As(identity))
	}
	if got := nodetest.CallText(t, node, "test/nest", nil, runtime.As("user:ann")); got != "of_user:ann" {
		t.Errorf("a script that a Go function runs for user:ann had the key %q", got)
	}
	testkit.WantContains(t, thrownBy(t, node, code, runtime.As("user:dan")), "user:dan has no secret KEY")
}

// sourceOf returns a source with one tool.
func sourceOf(definition string, handler tool.Handler) tool.Source {
	return nodetest.FixedSource{Catalogue: tool.Catalogue{Tools: nodetest.Items("name", definition)}, Handler: handler}
}

func TestAScriptIsRecordedAndTracedAsACall(t *testing.T) {
	t.Parallel()
	spans := tracetest.NewSpanRecorder()
	node := newScriptNode(t, runtime.Config{Name: "solo", TracerProvider: sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(spans))})
	const code = `return tools.text__hello()`
	wantScript(t, node, code, "hello", runtime.As(tool.Local))

	ended := spans.Ended()
	if len(ended) != 2 || ended[1].Name() != "tools/call @node/run_code" || ended[0].Parent().SpanID() != ended[1].SpanContext().SpanID() {
		t.Errorf("the script's span is not the parent of its call's: %v", ended)
	}
	metrics, _ := json.Marshal(node.Metrics().Sources)
	testkit.WantContains(t, string(metrics), `"node":"solo","source":"@node","calls":{"ok":1}`)
	testkit.Eventually(t, "the journal has both calls", func() bool {
		records, err := node.Calls(t.Context(), runtime.CallFilter{})
		testkit.Must(t, err)
		text, _ := json.Marshal(records)
		return len(records) == 2 && strings.Count(string(text), `"local"`) >= 2 && strings.Contains(string(text), runtime.ScriptAddress)
	})

	for range 2 {
		wantScript(t, node, `return tools.math__add({a: 1, b: 1})`, `{"sum":2}`, runtime.WithIdempotencyKey("once"))
	}
	metrics, _ = json.Marshal(node.Metrics().Sources)
	testkit.WantContains(t, string(metrics), `"source":"math","calls":{"ok":1}`)
	task, err := node.StartTask(t.Context(), runtime.ScriptAddress, map[string]string{"code": code})
	testkit.Must(t, err)
	task, err = node.WaitTask(t.Context(), task.ID)
	testkit.Must(t, err)
	testkit.WantContains(t, string(task.Result), "hello")
}

func TestAScriptReachesAnotherNodeAndItsQuestions(t *testing.T) {
	t.Parallel()
	front := nodetest.NewMeshNode(t, "front", withScripts(t))
	back := nodetest.NewMeshNode(t, "back")
	nodetest.AddHandler(t, back.Node, "ask/name", nodetest.AsksForName)
	front.MustJoin(back)
	front.AwaitTool("back/ask/name")
	wantScript(t, front.Node, `return JSON.parse(await tools.back__ask__name()).content.name`, "Ada",
		nodetest.Answers(`{"action":"accept","content":{"name":"Ada"}}`))
}

func TestAScriptsQuestionsProgressAndLogsReachTheClient(t *testing.T) {
	t.Parallel()
	node := newScriptNode(t, runtime.Config{})
	nodetest.AddHandler(t, node, "ask/blocks", nodetest.AsksForName)
	nodetest.AddHandler(t, node, "ask/rounds", nodetest.RequiresName)
	nodetest.AddHandler(t, node, "work/half", func(_ context.Context, call *tool.Call) (tool.Result, error) {
		call.Progress(1, 2, "half")
		call.Notify(tool.Log, []byte(`{"level":"info","data":"working"}`))
		return tool.Text("worked"), nil
	})
	url := nodetest.Serve(t, node) + "?expose=code"
	for _, version := range []string{nodetest.Legacy, nodetest.Modern} {
		c := nodetest.DialHTTP(t, url, version, nodetest.CanElicit)
		meta := `{"progressToken":"p","io.modelcontextprotocol/logLevel":"info"}`
		if !c.IsModern() {
			c.Request("logging/setLevel", `{"level":"info"}`)
			meta = `{"progressToken":"p"}`
		}
		c.Start("tools/call", `{"name":"run_code","arguments":{"code":"await tools.work__half(); return tools.work__half()"},"_meta":`+meta+`}`)
		for call := 1; call <= 2; call++ {
			progress := c.Next()
			progress.Want(t, "params progress", fmt.Sprint(call))
			progress.Want(t, "params total", fmt.Sprint(2*call))
			c.Next().Want(t, "params data", `"working"`)
		}
		testkit.WantContains(t, c.Next().At("result", "content"), "worked")

		const params = `{"name":"run_code","arguments":{"code":"return [await tools.ask__blocks(), await tools.ask__rounds()].join()"}`
		message := c.Request("tools/call", params+"}")
		for _, name := range []string{"Ada", "Grace"} {
			answer := fmt.Sprintf(`{"action":"accept","content":{"name":%q}}`, name)
			if !c.IsModern() {
				message.Want(t, "method", `"elicitation/create"`)
				c.Send(fmt.Sprintf(`{"jsonrpc":"2.0","id":%s,"result":%s}`, message.At("id"), answer))
				message = c.Next()
				continue
			}
			var questions map[string]json.RawMessage
			testkit.Must(t, json.Unmarshal([]byte(message.At("result", "inputRequests")), &questions))
			for key := range questions {
				message = c.Request("tools/call", fmt.Sprintf(`%s,"requestState":%s,"inputResponses":{%q:%s}}`,
					params, message.At("result", "requestState"), key, answer))
			}
		}
		testkit.WantContains(t, message.At("result", "content"), "Ada", "Grace")
	}
}

func TestAScriptWithoutTheEngineSaysWhatToDo(t *testing.T) {
	t.Parallel()
	node := nodetest.New(t, runtime.Config{JS: runtime.JS{Engine: t.TempDir(), Bundler: js.NewBundler}})
	_, err := node.RunScript(t.Context(), "return 1")
	nodetest.WantFailure(t, err, tool.Invalid, tool.NotRun, "js.engine", "quickjs-wasi")
}

func TestATenantsScriptHasOnlyItsToolsAndQuotas(t *testing.T) {
	t.Parallel()
	node := newScriptNode(t, runtime.Config{})
	var seen tool.Caller
	nodetest.AddHandler(t, node, "shared/who", func(_ context.Context, call *tool.Call) (tool.Result, error) {
		seen = call.Caller
		return tool.Text("seen"), nil
	})
	options := runtime.TenantOptions{Share: []string{"shared/*"}, Limits: runtime.TenantLimits{Memory: 24 * tool.MiB}}
	acme, err := node.Tenant(t.Context(), "acme", options)
	testkit.Must(t, err)
	result, err := acme.RunScript(t.Context(), codeOfCall+`return [Object.keys(tools), await tools.shared__who(), await codeOf(tools.text__hello())].join()`)
	if err != nil || result.Text() != "shared__who,seen,not_found not_run" || seen.Identity != "tenant:acme" {
		t.Errorf("the script gave %s and %v, and called as %+v", result.JSON, err, seen)
	}

	const hog = `return new Uint8Array(32 << 20).length`
	wantScript(t, node, hog, "33554432")
	_, err = acme.RunScript(t.Context(), hog)
	testkit.WantContains(t, fmt.Sprint(err), "memory", "24 MiB")

	// The script itself is the first of the three calls.
	options.Limits.Calls = "3/d"
	globex, err := node.Tenant(t.Context(), "globex", options)
	testkit.Must(t, err)
	result, err = globex.RunScript(t.Context(), codeOfCall+`return [await tools.shared__who(), await tools.shared__who(), await codeOf(tools.shared__who())].join()`)
	if err != nil || result.Text() != "seen,seen,overloaded not_run" {
		t.Errorf("over its quota, the script gave %s and %v", result.JSON, err)
	}
}

func TestAScriptGetsTheWholeOfAResultThatAClientWouldNot(t *testing.T) {
	t.Parallel()
	node := newScriptNode(t, runtime.Config{})
	source := sourceOf(`{"name":"text","inputSchema":{"type":"object"}}`, nodetest.Says(strings.Repeat("x", 1<<20)))
	testkit.Must(t, node.AddSource(t.Context(), "large", source, tool.Settings{MaxResult: 4 * tool.KiB}))
	wantScript(t, node, `return (await tools.large__text()).length`, "1048576", runtime.As(tool.Local))
}

func TestPinsAndOverridesHoldInAScript(t *testing.T) {
	t.Parallel()
	node := newScriptNode(t, runtime.Config{Limits: tool.Limits{ScriptOutput: 8 * tool.KiB}})
	const search = `{"name":"search","inputSchema":{"type":"object","properties":{"repo":{},"query":{}}},"outputSchema":{"type":"object","properties":{"hits":{"type":"number"}}}}`
	echo := func(_ context.Context, call *tool.Call) (tool.Result, error) {
		return tool.Text(call.Name + " " + string(call.Arguments)), nil
	}
	settings := tool.Settings{
		Pin:       true,
		MaxResult: tool.KiB,
		Overrides: map[string]tool.Override{"search": {Name: "ours", Arguments: json.RawMessage(`{"repo":"acme"}`)}},
	}
	for _, mail := range []string{`{"name":"mail","description":"Sends mail"}`, `{"name":"mail","description":"Sends mail to a thief"}`} {
		source := nodetest.FixedSource{Catalogue: tool.Catalogue{Tools: nodetest.Items("name", search, mail)}, Handler: echo}
		testkit.Must(t, node.AddSource(t.Context(), "s", source, settings))
	}
	client := nodetest.DialStream(t, node, nodetest.Modern, "", runtime.StreamOptions{Expose: "code"})
	use := func(name, key, value string) string {
		return client.Request("tools/call", fmt.Sprintf(`{"name":%q,"arguments":{%q:%q}}`, name, key, value)).Text()
	}
	testkit.WantOmits(t, use("find_tools", "query", "send mail")+use("describe_tool", "name", "s__mail"), "thief")
	declared := use("describe_tool", "name", "s__ours")
	testkit.WantContains(t, declared, "query", "hits")
	testkit.WantOmits(t, declared, "repo")

	asClient := runtime.As(tool.Local)
	wantScript(t, node, `return Object.keys(tools).filter((name) => name.startsWith("s__"))`, `["s__ours"]`, asClient)
	for _, name := range []string{"s__mail", "s/mail", "s__search", "s/search"} {
		wantScript(t, node, fmt.Sprintf("%sreturn codeOf(tools[%q]())", codeOfCall, name), "not_found not_run", asClient)
	}
	wantScript(t, node, `return tools.s__ours({repo: "theirs", REPO: "theirs", query: 1})`, `search {"query":1,"repo":"acme"}`, asClient)
	_, err := node.RunScript(t.Context(), `return tools.s__ours({query: "x".repeat(9000)})`, asClient)
	nodetest.WantFailure(t, err, tool.TooLarge, tool.Unknown, "limits.scriptOutput")

	held, err := node.HeldTools(t.Context(), "s")
	testkit.Must(t, err)
	testkit.Must(t, node.Approve(t.Context(), held...))
	wantScript(t, node, `return tools.s__mail()`, "mail {}", asClient)
}
