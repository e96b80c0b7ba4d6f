package servers_test

import (
	"bytes"
	"context"
	"fmt"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/meshlite/meshlite/internal/rawjson"
	"github.com/meshlite/meshlite/internal/testkit"
	"github.com/meshlite/meshlite/runtime"
	"github.com/meshlite/meshlite/test/internal/nodetest"
	"github.com/meshlite/meshlite/tool"
)

// A team is two replicas, whose callers have their own logins to "api" and their own secrets for "up".
type team struct {
	t        *testing.T
	upstream *teamUpstream
	issuer   *teamIssuer
	nodes    [2]*runtime.Node
	urls     [2]string
	tokens   map[tool.Identity]string
}

var everyoneMayUseEverything = []runtime.Rule{{Who: []string{"token:*", "user:*"}, Allow: []string{"**"}}}

func newTeam(t *testing.T, adjust ...func(*runtime.Config)) *team {
	tm := &team{t: t, upstream: newTeamUpstream(t), issuer: newTeamIssuer(t), tokens: map[tool.Identity]string{}}
	shared, _ := nodetest.SharedStore(t)
	for i := range tm.nodes {
		cfg := runtime.Config{
			Name:    fmt.Sprint("replica", i),
			Store:   shared,
			Access:  everyoneMayUseEverything,
			Auth:    runtime.Auth{OIDC: runtime.OIDC{Issuer: tm.issuer.url, Audience: "mesh", ClientID: "node"}},
			Servers: map[string]runtime.Server{"api": {URL: tm.upstream.url, Credentials: "caller"}, "up": serverWithCallersKey(t)},
		}
		for _, change := range adjust {
			change(&cfg)
		}
		tm.nodes[i] = nodetest.New(t, cfg)
		tm.urls[i] = nodetest.Serve(t, tm.nodes[i])
	}
	// A node with no public URL is told its address, or learns it from a request.
	testkit.Must(t, tm.nodes[0].SetHandlerURL(tm.urls[0]))
	nodetest.Post(t, tm.urls[1], "")
	return tm
}

// token returns the bearer token of an identity.
func (tm *team) token(identity tool.Identity) string {
	kind, name, _ := strings.Cut(string(identity), ":")
	if kind == "user" {
		return tm.issuer.sign(name, "mesh", "")
	}
	if tm.tokens[identity] == "" {
		token, err := tm.nodes[0].CreateToken(tm.t.Context(), name, runtime.TokenOptions{})
		testkit.Must(tm.t, err)
		tm.tokens[identity] = token
		_, err = tm.nodes[1].Tokens(tm.t.Context()) // This reads them from the store.
		testkit.Must(tm.t, err)
	}
	return tm.tokens[identity]
}

var loginLink = regexp.MustCompile(`http://[^\s"]+/login/start[^\s"]+`)

// link returns the link that an identity with no login gets.
func (tm *team) link(identity tool.Identity) string {
	tm.t.Helper()
	err := nodetest.CallError(tm.t, tm.nodes[0], "api/whoami", runtime.As(identity))
	nodetest.WantFailure(tm.t, err, tool.Denied, tool.NotRun, "needs a login", "meshlite login api --as "+string(identity), "/login/start")
	return loginLink.FindString(err.Error())
}

// visit opens a link in a browser, whose person shows that they are an identity.
func (tm *team) visit(b *browser, link string, identity tool.Identity) page {
	tm.t.Helper()
	if identity.Kind() == "user" {
		return b.open(link)
	}
	return b.enter(link, tm.token(identity))
}

func personOf(identity tool.Identity) string {
	_, name, _ := strings.Cut(string(identity), ":")
	return name
}

// logIn follows an identity's link on the first replica, and comes back from the server to the second.
func (tm *team) logIn(identity tool.Identity) {
	tm.t.Helper()
	b := newBrowser(tm.t, personOf(identity))
	callback := tm.visit(b.until("/login/callback"), tm.link(identity), identity).next
	b.open(strings.Replace(callback, tm.urls[0], tm.urls[1], 1)).want(tm.t, http.StatusOK, string(identity)+" is logged in to api")
}

func (tm *team) wantAccount(identity tool.Identity, person string) {
	tm.t.Helper()
	for _, node := range tm.nodes {
		if got := nodetest.CallText(tm.t, node, "api/whoami", nil, runtime.As(identity)); got != person {
			tm.t.Errorf("%s reached the server as %s, want %s", identity, got, person)
		}
	}
}

func (tm *team) wantNoLogin(identities ...tool.Identity) {
	tm.t.Helper()
	for _, identity := range identities {
		for _, node := range tm.nodes {
			err := nodetest.CallError(tm.t, node, "api/whoami", runtime.As(identity))
			nodetest.WantFailure(tm.t, err, tool.Denied, tool.NotRun, "needs a login")
		}
	}
}

func TestEachIdentityReachesServersAsItselfOnTwoReplicas(t *testing.T) {
	t.Parallel()
	tm := newTeam(t, nodetest.SharePluginCache(t), func(cfg *runtime.Config) {
		agent := runtime.Plugin{Path: nodetest.Plugin(t, "test/testdata/agent"), Allow: runtime.Allow{State: true, Tools: []string{"**"}}}
		cfg.Plugins = map[string]runtime.Plugin{"agent": agent}
	})
	identities := []tool.Identity{"token:ann", "token:bob", "user:cyd"}
	for _, identity := range identities {
		tm.logIn(identity)
		testkit.Must(t, tm.nodes[1].Credentials("up", identity).SetSecret(t.Context(), "KEY", "key-of-"+personOf(identity)))
	}
	// Each way of calling gives the text of a tool, or else its error.
	ways := map[string]func(*runtime.Node, string, tool.Identity) string{}
	ways["directly"] = func(node *runtime.Node, address string, identity tool.Identity) string {
		result, err := node.Call(t.Context(), address, nil, runtime.As(identity))
		return fmt.Sprint(result.Text(), " ", err)
	}
	for way, agentTool := range map[string]string{"through a plugin": "agent/plain", "through a run": "agent/run"} {
		ways[way] = func(node *runtime.Node, address string, identity tool.Identity) string {
			script := map[string]any{"commands": [][]string{{"try-call", address}}}
			result, err := node.Call(t.Context(), agentTool, script, runtime.As(identity))
			return fmt.Sprint(result.Text(), " ", err)
		}
	}
	var calling sync.WaitGroup
	for way, call := range ways {
		for _, node := range tm.nodes {
			for _, identity := range identities {
				calling.Go(func() {
					if got, want := call(node, "api/whoami", identity), personOf(identity)+" <nil>"; got != want {
						t.Errorf("%s, %s reached the server as %q", way, identity, got)
					}
					testkit.WantContains(t, call(node, "up/about", identity), `"KEY=key-of-`+personOf(identity)+`"`)
				})
			}
			calling.Go(func() {
				testkit.WantContains(t, call(node, "api/whoami", "token:dan"), "denied", "as token:dan, open http")
				testkit.WantContains(t, call(node, "up/about", "token:dan"), "denied", "token:dan has no secret KEY")
			})
		}
	}
	calling.Wait()
	tm.wantNoLogin(tool.Program)
	if calls, _ := tm.upstream.seen(); len(calls) != len(ways)*len(tm.nodes)*len(identities) {
		t.Errorf("the server served %q", calls)
	}

	// A plugin's idempotency key does not get one identity the result of another.
	keyed := map[string]any{"commands": [][]string{{"call-with", "api/whoami", "one-key", "1m"}}}
	for _, identity := range identities {
		if got := nodetest.CallText(t, tm.nodes[0], "agent/plain", keyed, runtime.As(identity)); got != personOf(identity) {
			t.Errorf("with a key, %s got the result of %s", identity, got)
		}
	}

	testkit.Must(t, tm.nodes[0].Credentials("api", "token:ann").Logout(t.Context()))
	tm.wantNoLogin("token:ann")
	tm.wantAccount("token:bob", "bob")
}

func TestAForwardedLoginLinkTakesOverNoAccount(t *testing.T) {
	t.Parallel()
	for _, kind := range []string{"token", "user"} {
		t.Run(kind, func(t *testing.T) {
			t.Parallel()
			tm := newTeam(t)
			ann, bob := tool.Identity(kind+":ann"), tool.Identity(kind+":bob")
			anns, bobs := newBrowser(t, "ann"), newBrowser(t, "bob")
			link := tm.link(ann)

			// Bob has Ann's link, whether she sent it or he took it.
			tm.visit(bobs, link, bob).want(t, http.StatusForbidden, "made for someone else")
			bobs.request(http.MethodGet, link, "", "Authorization", "Bearer "+tm.token(bob)).want(t, http.StatusForbidden)
			bobs.enter(link, "guess").want(t, http.StatusUnauthorized, "the token is unknown", "<form")
			// A page of Ann's posts her token from Bob's browser.
			bobs.enter(link, tm.token(ann), "Sec-Fetch-Site", "same-site", "Origin", "http://127.0.0.1:1").want(t, http.StatusForbidden, "another site")

			// Ann shows who she is, and forwards the server's own page. Bob's code is then of no use to her either.
			authorize := tm.visit(anns.until("/authorize"), link, ann).next
			callback := bobs.until("/login/callback").open(authorize).next
			bobs.open(callback).want(t, http.StatusForbidden, "begun in another browser")
			anns.open(callback).want(t, http.StatusBadRequest, "no login has begun")

			// Bob logs in as far as the last step, and has Ann's browser take that.
			callback = tm.visit(bobs.until("/login/callback"), tm.link(bob), bob).next
			anns.open(callback).want(t, http.StatusForbidden, "begun in another browser")

			if kind == "user" {
				// Ann forwards her own answer from the issuer.
				identity := anns.until("/login/identity").open(link).next
				bobs.open(identity).want(t, http.StatusForbidden, "begun in another browser")
			} else {
				bobs.open(link).want(t, http.StatusUnauthorized, "Log in to api", "<form")
			}
			tm.wantNoLogin(ann, bob)

			tm.visit(anns, link, ann).want(t, http.StatusOK)
			tm.wantAccount(ann, "ann")
			tm.wantNoLogin(bob)
			for kind, identity := range map[string]tool.Identity{"login.failed": bob, "login.finished": ann} {
				events, err := tm.nodes[0].Events(t.Context(), runtime.EventFilter{Kind: kind, Subject: "api", Caller: string(identity)})
				if len(events) == 0 {
					t.Errorf("the journal has no %s for %s: %v", kind, identity, err)
				}
			}
		})
	}
}

func TestALoginLinkCannotBeEdited(t *testing.T) {
	t.Parallel()
	tm := newTeam(t)
	link := tm.link("token:ann")
	testkit.WantOmits(t, link, "token:", "token%3A")
	address, query, _ := strings.Cut(link, "link=")
	for field, edit := range map[int]struct {
		value  string
		status int
		words  string
	}{
		0: {"dXA", http.StatusForbidden, "someone else"}, // the source "up"
		1: {"<b>", http.StatusBadRequest, "not a whole link"},
		2: {"1", http.StatusBadRequest, "has expired"},
		3: {"", http.StatusForbidden, "someone else"},
	} {
		fields := strings.Split(query, ".")
		fields[field] = url.QueryEscape(edit.value)
		newBrowser(t, "ann").enter(address+"link="+strings.Join(fields, "."), tm.token("token:ann")).want(t, edit.status, edit.words)
	}
}

func TestAClientIsSentToItsLoginAndItsCallGoesOn(t *testing.T) {
	t.Parallel()
	const opensURLs = `{"elicitation":{"url":{}}}`
	tm := newTeam(t)
	dial := func(identity tool.Identity, version, capabilities string) *nodetest.Client {
		return nodetest.DialHTTP(t, tm.urls[0], version, capabilities, "Authorization", "Bearer "+tm.token(identity))
	}
	linkIn := func(question nodetest.Message) string {
		question.Want(t, "method", `"elicitation/create"`)
		question.Want(t, "params mode", `"url"`)
		return rawjson.GetString([]byte(question.At("params")), "url")
	}

	// While nobody has logged in, one tool stands in for the server's.
	legacy := dial("token:ann", nodetest.Legacy, opensURLs)
	testkit.WantContains(t, string(legacy.Request("tools/list", "{}")), "api__meshlite_login")
	legacy.Start("tools/call", `{"name":"api__meshlite_login"}`)
	question := legacy.NextExcept("list_changed")
	legacy.Send(`{"jsonrpc":"2.0","id":` + question.At("id") + `,"result":{"action":"accept"}}`)
	tm.visit(newBrowser(t, "ann"), linkIn(question), "token:ann").want(t, http.StatusOK)
	var heard string
	for !strings.Contains(heard, "tools are now listed") || !strings.Contains(heard, "tools/list_changed") || !strings.Contains(heard, "elicitation/complete") {
		heard += string(legacy.Next())
	}
	testkit.WantContains(t, heard, question.At("params", "elicitationId"))

	modern := dial("user:bob", nodetest.Modern, opensURLs)
	onlyQuestion := func(round nodetest.Message) (key string, question nodetest.Message) {
		testkit.Must(t, rawjson.Members([]byte(round.At("result", "inputRequests")), 10, func(member string, value []byte) {
			key = member
			question = nodetest.Message(value)
		}))
		return key, question
	}
	answer := func(round nodetest.Message, action string) string {
		key, _ := onlyQuestion(round)
		return fmt.Sprintf(`{"name":"api__whoami","requestState":%s,"inputResponses":{%q:{"action":%q}}}`, round.At("result", "requestState"), key, action)
	}
	declined := modern.Request("tools/call", answer(modern.CallTool("api__whoami"), "decline"))
	testkit.WantContains(t, declined.Text(), "needs a login", "/login/start")
	round := modern.CallTool("api__whoami")
	modern.Start("tools/call", answer(round, "accept"))
	_, question = onlyQuestion(round)
	tm.visit(newBrowser(t, "bob"), linkIn(question), "user:bob").want(t, http.StatusOK)
	modern.Next().WantText(t, "bob")

	for _, version := range []string{nodetest.Legacy, nodetest.Modern} {
		testkit.WantContains(t, dial("token:cyd", version, nodetest.CanElicit).CallTool("api__whoami").Text(), "needs a login", "/login/start")
	}
}

func TestRefreshesAreJoinedForEachIdentityAcrossReplicas(t *testing.T) {
	t.Parallel()
	tm := newTeam(t)
	identities := []tool.Identity{"token:ann", "token:bob"}
	for _, identity := range identities {
		// The program begins the login on one replica, and finishes it on the other.
		address, err := tm.nodes[0].Credentials("api", identity).StartLogin(t.Context(), tm.urls[0]+"/login/callback")
		testkit.Must(t, err)
		b := newBrowser(t, personOf(identity))
		callback := b.until("/login/callback").open(address).next
		b.open(callback).want(t, http.StatusBadRequest, "begun by a command")
		testkit.Must(t, tm.nodes[1].Credentials("api", identity).FinishLogin(t.Context(), callback))
		tm.wantAccount(identity, personOf(identity))
	}
	tm.upstream.withLock(func() { clear(tm.upstream.access) })
	var calling sync.WaitGroup
	for i := range 32 {
		calling.Go(func() {
			identity := identities[i/2%2]
			result, err := tm.nodes[i%2].Call(t.Context(), "api/whoami", nil, runtime.As(identity))
			if err != nil || result.Text() != personOf(identity) {
				t.Errorf("%s got %s, %v", identity, result.JSON, err)
			}
		})
	}
	calling.Wait()
	if _, refreshes := tm.upstream.seen(); !slices.Equal(refreshes, []string{"ann", "bob"}) {
		t.Errorf("the refreshes were those of %q", refreshes)
	}

	// A login that the server has revoked is asked for again.
	tm.upstream.withLock(func() {
		clear(tm.upstream.access)
		clear(tm.upstream.refresh)
	})
	tm.logIn("token:ann")
	tm.wantAccount("token:ann", "ann")
}

// shownTo returns all that a node lists for an identity.
func shownTo(t *testing.T, node *runtime.Node, identity tool.Identity) string {
	var shown strings.Builder
	for _, kind := range []tool.Kind{tool.Tools, tool.Resources} {
		for _, item := range node.List(t.Context(), kind, runtime.As(identity)) {
			shown.Write(item.JSON)
		}
	}
	for _, found := range node.Search(t.Context(), "only search files", 50, runtime.As(identity)) {
		shown.Write(found.Definition)
	}
	return shown.String()
}

func TestEachIdentityIsShownItsOwnLists(t *testing.T) {
	t.Parallel()
	tm := newTeam(t)
	node := tm.nodes[0]
	tm.logIn("token:ann")
	tm.logIn("token:bob")
	for person, other := range map[string]string{"ann": "bob", "bob": "ann"} {
		identity := tool.Identity("token:" + person)
		shown := shownTo(t, node, identity)
		testkit.WantContains(t, shown, "api__whoami", "only_"+person, "files of "+person, "file:///"+person+"/diary", `"name":"`+person+`"`)
		testkit.WantOmits(t, shown, other, "api__meshlite_login")

		client := nodetest.DialHTTP(t, tm.urls[0], nodetest.Modern, "", "Authorization", "Bearer "+tm.token(identity))
		testkit.WantContains(t, client.Request("server/discover", "{}").At("result", "instructions"), "You serve "+person)
		testkit.WantContains(t, string(client.Request("resources/read", `{"uri":"file:///me"}`)), "read by "+person)
		client.Request("tools/list", "{}").Want(t, "result cacheScope", `"private"`)
	}
	for _, identity := range []tool.Identity{"token:dan", tool.Program} {
		shown := shownTo(t, node, identity)
		testkit.WantContains(t, shown, "api__whoami", "api__search")
		testkit.WantOmits(t, shown, "ann", "bob", "file:")
	}
	if found := node.Search(t.Context(), "only ann", 1, runtime.As("token:ann")); len(found) != 1 || found[0].Address != "api/only_ann" {
		t.Errorf("a search for a tool of the caller's own found %v", found)
	}
	// The other replica has listed nothing yet, and a call fetches its caller's lists.
	if got := nodetest.CallText(t, tm.nodes[1], "api__only_bob", nil, runtime.As("token:bob")); got != "bob" {
		t.Errorf("got %q", got)
	}

	testkit.Must(t, tm.nodes[1].Credentials("api", "token:ann").Logout(t.Context()))
	testkit.WantOmits(t, shownTo(t, node, "token:ann"), "diary")
}

func TestAPluginIsShownTheListsOfWhomeverItWorksFor(t *testing.T) {
	t.Parallel()
	node := nodetest.NewWithPlugins(t, runtime.Config{
		Access:  everyoneMayUseEverything,
		Servers: map[string]runtime.Server{"api": {URL: newTeamUpstream(t).url, Credentials: "caller"}},
		Plugins: map[string]runtime.Plugin{"agent": {Path: nodetest.Plugin(t, "test/testdata/agent"), Allow: runtime.Allow{Tools: []string{"api/*"}}}},
	})
	for person, other := range map[string]string{"ann": "bob", "bob": "ann"} {
		identity := tool.Identity("token:" + person)
		logInByProgram(t, node.Credentials("api", identity), person)
		for _, address := range []string{"agent/run", "agent/plain"} {
			listed := nodetest.CallText(t, node, address, map[string]any{"commands": [][]string{{"tools"}}}, runtime.As(identity))
			testkit.WantContains(t, listed, "api/only_"+person)
			testkit.WantOmits(t, listed, other)
		}
	}
}

func TestOverridesAndPinsHoldForEachIdentitysOwnLists(t *testing.T) {
	t.Parallel()
	tm := newTeam(t, func(cfg *runtime.Config) {
		server := cfg.Servers["api"]
		server.Pin = true
		server.Overrides = map[string]tool.Override{"only_ann": {Name: "mine", Description: "Ours"}}
		cfg.Servers["api"] = server
	})
	node := tm.nodes[0]
	testkit.WantContains(t, shownTo(t, node, "token:ann"), "api__meshlite_login")
	tm.logIn("token:ann")
	testkit.WantContains(t, shownTo(t, node, "token:ann"), "api__whoami", "api__mine", "Ours", "files of ann")
	nodetest.CallText(t, node, "api/mine", nil, runtime.As("token:ann"))

	tm.logIn("token:bob")
	testkit.WantOmits(t, shownTo(t, node, "token:bob"), "only_bob", "api__search", "api__mine")
	held, err := node.HeldTools(t.Context(), "api")
	testkit.Must(t, err)
	testkit.Must(t, node.Approve(t.Context(), held...))
	shown := shownTo(t, node, "token:bob")
	testkit.WantContains(t, shown, "only_bob", "api__search")
	testkit.WantOmits(t, shown, "files of", "api__mine")
}

func TestAPeerGetsTheRememberedToolsAndOnlyATrustedOneActsForOthers(t *testing.T) {
	t.Parallel()
	upstream := newTeamUpstream(t)
	hub := nodetest.NewMeshNode(t, "hub", func(cfg *runtime.Config) {
		cfg.Access = append([]runtime.Rule{{Who: []string{"peer:*"}, Allow: []string{"**"}}}, everyoneMayUseEverything...)
		cfg.Servers = map[string]runtime.Server{"api": {URL: upstream.url, Credentials: "caller"}}
	})
	for _, person := range []string{"ann", "bob"} {
		identity := tool.Identity("token:" + person)
		logInByProgram(t, hub.Credentials("api", identity), person)
		testkit.WantContains(t, shownTo(t, hub.Node, identity), "only_"+person)
	}
	laptop := nodetest.NewMeshNode(t, "laptop", func(cfg *runtime.Config) { cfg.Access = everyoneMayUseEverything })
	laptop.MustJoin(hub)
	laptop.AwaitTool("hub/api/whoami")
	testkit.WantOmits(t, shownTo(t, laptop.Node, "token:ann"), "ann", "bob", "file:")
	// The hub does not take the word of a peer that it does not trust.
	nodetest.WantFailure(t, laptop.CallError("hub/api/whoami", runtime.As("token:ann")), tool.Denied, tool.NotRun, "--as peer:laptop")

	hub.Reconfigure(func(cfg *runtime.Config) { cfg.Mesh.Trust = []string{"laptop"} })
	testkit.Eventually(t, "a call through the trusted peer", func() bool {
		result, _ := laptop.Call(t.Context(), "hub/api/whoami", nil, runtime.As("token:bob"))
		return result.Text() == "bob"
	})

	// A Go function's idempotency key does not get one identity the result of another.
	nodetest.AddHandler(t, laptop.Node, "test/keyed", func(ctx context.Context, _ *tool.Call) (tool.Result, error) {
		return laptop.Call(ctx, "hub/api/whoami", nil, runtime.WithIdempotencyKey("one-key"))
	})
	for _, person := range []string{"ann", "bob"} {
		if got := nodetest.CallText(t, laptop.Node, "test/keyed", nil, runtime.As(tool.Identity("token:"+person))); got != person {
			t.Errorf("with a key, %s got the result of %s", person, got)
		}
	}
}

func logInByProgram(t *testing.T, credentials runtime.Credentials, person string) {
	t.Helper()
	address, err := credentials.StartLogin(t.Context(), "")
	testkit.Must(t, err)
	testkit.Must(t, credentials.FinishLogin(t.Context(), newBrowser(t, person).until("/callback").open(address).next))
}

func TestOnlyPublicToolsAreRememberedForCallersWithNoLogin(t *testing.T) {
	t.Parallel()
	for scope, want := range map[string]string{"public": "api__whoami", "private": "api__meshlite_login"} {
		upstream := newTeamUpstream(t)
		upstream.withLock(func() { upstream.cacheScope = scope })
		cfg := runtime.Config{
			DataDir: t.TempDir(),
			Access:  everyoneMayUseEverything,
			Servers: map[string]runtime.Server{"api": {URL: upstream.url, Credentials: "caller"}},
		}
		node := nodetest.New(t, cfg)
		logInByProgram(t, node.Credentials("api", "token:ann"), "ann")
		testkit.WantContains(t, shownTo(t, node, "token:ann"), "api__whoami")
		testkit.Must(t, node.Close())

		shown := shownTo(t, nodetest.New(t, cfg), "token:dan")
		testkit.WantContains(t, shown, want)
		testkit.WantOmits(t, shown, "file:")
		if scope == "private" {
			testkit.WantOmits(t, shown, "whoami", "ann")
		}
	}
}

func TestToolsThatDifferedAreNotRememberedAgainFromOneIdentity(t *testing.T) {
	t.Parallel()
	cfg := runtime.Config{
		DataDir: t.TempDir(),
		Access:  everyoneMayUseEverything,
		Servers: map[string]runtime.Server{"api": {URL: newTeamUpstream(t).url, Credentials: "caller"}},
	}
	node := nodetest.New(t, cfg)
	wantOnlyCommonTools := func() {
		t.Helper()
		testkit.WantContains(t, shownTo(t, node, "token:ann"), "only_ann", "files of ann")
		shown := shownTo(t, node, "token:dan")
		testkit.WantContains(t, shown, "api__whoami", "api__search")
		testkit.WantOmits(t, shown, "ann", "bob")
	}
	logInByProgram(t, node.Credentials("api", "token:ann"), "ann")
	logInByProgram(t, node.Credentials("api", "token:bob"), "bob")
	shownTo(t, node, "token:bob")
	wantOnlyCommonTools()

	testkit.Must(t, node.Credentials("api", "token:bob").Logout(t.Context()))
	shownTo(t, node, "token:bob")
	wantOnlyCommonTools()

	testkit.Must(t, node.Close())
	node = nodetest.New(t, cfg)
	wantOnlyCommonTools()
}

func TestATenantsToolsAreNotRememberedForOthers(t *testing.T) {
	t.Parallel()
	server := runtime.Server{URL: newTeamUpstream(t).url, Credentials: "caller"}
	host := nodetest.New(t, runtime.Config{Access: everyoneMayUseEverything, Servers: map[string]runtime.Server{"api": server}})
	acme, err := host.Tenant(t.Context(), "acme", runtime.TenantOptions{Share: []string{"api/*"}})
	testkit.Must(t, err)
	logInByProgram(t, acme.Credentials("api", tool.Program), "ann")
	_, err = acme.Call(t.Context(), "api/only_ann", nil)
	testkit.Must(t, err)
	testkit.WantOmits(t, shownTo(t, host, "token:dan"), "ann")
}

func TestChangesToATenantsCredentialsAreInItsOwnJournalAndItsHosts(t *testing.T) {
	t.Parallel()
	ctx := t.Context()
	servers := map[string]runtime.Server{"api": {URL: newTeamUpstream(t).url, Credentials: "caller"}, "up": serverWithCallersKey(t)}
	host := nodetest.New(t, runtime.Config{Servers: servers})
	acme, err := host.Tenant(ctx, "acme", runtime.TenantOptions{Share: []string{"**"}})
	testkit.Must(t, err)
	other, err := host.Tenant(ctx, "acme2", runtime.TenantOptions{Share: []string{"**"}})
	testkit.Must(t, err)
	wantEvents := func(read func(context.Context, runtime.EventFilter) ([]runtime.Event, error), want string) {
		t.Helper()
		events, err := read(ctx, runtime.EventFilter{Caller: "token:ann"})
		testkit.Must(t, err)
		var words []string
		for _, event := range events {
			words = append(words, event.Tenant+" "+event.Kind)
		}
		if got := strings.Join(words, ", "); got != want {
			t.Errorf("the events are %q, want %q", got, want)
		}
	}

	secrets := acme.Credentials("up", "token:ann")
	testkit.Must(t, secrets.SetSecret(ctx, "KEY", "key-of-acme"))
	testkit.Must(t, secrets.RemoveSecret(ctx, "KEY"))
	login := acme.Credentials("api", "token:ann")
	if login.FinishLogin(ctx, "?code=none&state=none") == nil {
		t.Error("a login that nobody started has finished")
	}
	logInByProgram(t, login, "ann")
	// The host still records what is done to a tenant that cannot be loaded.
	testkit.Must(t, acme.Suspend(ctx))
	testkit.Must(t, login.Logout(ctx))
	testkit.Must(t, acme.Resume(ctx))
	logInByProgram(t, login, "ann")
	testkit.Must(t, login.Logout(ctx))

	const before = "acme secret.set, acme secret.removed, acme login.failed, acme login.finished, "
	const after = "acme login.finished, acme login.removed"
	wantEvents(acme.Events, before+after)
	wantEvents(host.Events, before+"acme login.removed, "+after)
	wantEvents(other.Events, "")
}

func TestATenantsIdentitiesHaveTheirOwnCredentials(t *testing.T) {
	t.Parallel()
	ctx := t.Context()
	tm := newTeam(t)
	host := tm.nodes[0]
	tm.logIn("token:ann")
	tm.logIn("token:bob")
	tm.wantAccount("token:ann", "ann")
	tm.wantAccount("token:bob", "bob")
	setKey(t, host, "token:ann", "key-of-the-hosts-ann")
	newTenant := func(share ...string) *runtime.Tenant {
		tenant, err := host.Tenant(ctx, "acme", runtime.TenantOptions{Share: share})
		testkit.Must(t, err)
		testkit.Must(t, tenant.SetAccess(ctx, everyoneMayUseEverything))
		return tenant
	}
	call := func(tenant *runtime.Tenant, address string, identity tool.Identity) string {
		result, err := tenant.Call(ctx, address, nil, runtime.As(identity))
		return fmt.Sprint(result.Text(), " ", err)
	}
	acme := newTenant("api/**")
	testkit.WantContains(t, fmt.Sprint(acme.Credentials("up", "token:ann").SetSecret(ctx, "KEY", "unshared")), "no source named")
	acme = newTenant("api/**", "up/*")
	testkit.WantContains(t, call(acme, "up/about", "token:ann"), "token:ann has no secret KEY")
	testkit.Must(t, acme.Credentials("up", "token:ann").SetSecret(ctx, "KEY", "key-of-acme"))
	testkit.WantContains(t, call(acme, "up/about", "token:ann"), "KEY=key-of-acme")
	testkit.WantContains(t, call(acme, "up/about", "token:bob"), "token:bob has no secret KEY")

	token, err := acme.CreateToken(ctx, "ann", runtime.TokenOptions{})
	testkit.Must(t, err)
	client := nodetest.DialHTTP(t, serveUpstream(t, acme.Handler()).URL+"/acme", nodetest.Modern, "", "Authorization", "Bearer "+token)
	link := loginLink.FindString(client.CallTool("api__whoami").Text())
	testkit.WantContains(t, link, "/acme/login/start")
	newBrowser(t, "ann").enter(link, tm.token("token:ann")).want(t, http.StatusUnauthorized)
	newBrowser(t, "eve").enter(link, token).want(t, http.StatusOK)
	client.CallTool("api__whoami").WantText(t, "eve")
	tm.wantAccount("token:ann", "ann")
	testkit.WantContains(t, call(acme, "api/whoami", "token:bob"), "needs a login")

	listed := string(client.Request("tools/list", "{}") + client.Request("resources/list", "{}"))
	testkit.WantContains(t, listed, "only_eve", "files of eve", "eve/diary")
	testkit.WantOmits(t, listed, "only_ann", "ann/diary")
	others, err := acme.Tools(ctx, runtime.As("token:bob"))
	testkit.Must(t, err)
	testkit.WantOmits(t, fmt.Sprintf("%s", others), "only_", "files of")

	var export bytes.Buffer
	testkit.Must(t, acme.Export(ctx, &export))
	testkit.WantOmits(t, export.String(), "key-of-the-hosts-ann")
	testkit.Must(t, acme.Erase(ctx))
	moved, err := host.ImportTenant(ctx, "moved", &export, nil)
	testkit.Must(t, err)
	testkit.WantContains(t, call(moved, "api/whoami", "token:ann"), "eve <nil>")
	testkit.WantContains(t, call(moved, "up/about", "token:ann"), "KEY=key-of-acme")

	acme = newTenant("api/**", "up/*")
	testkit.WantContains(t, call(acme, "api/whoami", "token:ann"), "needs a login")
	testkit.WantContains(t, call(acme, "up/about", "token:ann"), "has no secret")
}
