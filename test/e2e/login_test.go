package e2e_test

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/cookiejar"
	"net/http/httptest"
	"net/url"
	"regexp"
	"strings"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/meshlite/meshlite/internal/oauthtest"
	"github.com/meshlite/meshlite/internal/testkit"
	"github.com/meshlite/meshlite/test/internal/nodetest"
)

// serveBehindOAuth starts an MCP server with the tool "hello", which is its own
// authorization server and approves everyone. It returns the endpoint.
func serveBehindOAuth(t *testing.T) string {
	server := mcp.NewServer(&mcp.Implementation{Name: "guarded"}, nil)
	mcp.AddTool(server, &mcp.Tool{Name: "hello"}, func(context.Context, *mcp.CallToolRequest, struct{}) (*mcp.CallToolResult, any, error) {
		return textResult("welcome"), nil, nil
	})
	tools := mcp.NewStreamableHTTPHandler(func(*http.Request) *mcp.Server { return server }, &mcp.StreamableHTTPOptions{Stateless: true})
	web := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		base := "http://" + r.Host
		w.Header().Set("Content-Type", "application/json")
		switch path := r.URL.Path; {
		case path == "/mcp" && r.Header.Get("Authorization") == "Bearer granted":
			tools.ServeHTTP(w, r)
		case path == "/metadata":
			fmt.Fprintf(w, `{"resource":"%[1]s/mcp","authorization_servers":[%[1]q]}`, base)
		case path == "/.well-known/oauth-authorization-server":
			fmt.Fprintf(w, `{"issuer":%[1]q,"authorization_endpoint":"%[1]s/authorize","token_endpoint":"%[1]s/token",
				"response_types_supported":["code"],"code_challenge_methods_supported":["S256"]}`, base)
		case path == "/authorize":
			http.Redirect(w, r, r.FormValue("redirect_uri")+"?code=c0de&state="+r.FormValue("state"), http.StatusFound)
		case path == "/token" && r.FormValue("code") == "c0de":
			fmt.Fprint(w, `{"access_token":"granted","token_type":"Bearer"}`)
		default:
			w.Header().Set("WWW-Authenticate", `Bearer resource_metadata="`+base+`/metadata"`)
			w.WriteHeader(http.StatusUnauthorized)
		}
	}))
	t.Cleanup(web.Close)
	return web.URL + "/mcp"
}

// startLogin runs "login", and returns the address that it says to open.
func (s *site) startLogin(flags ...string) (login *process, address string, input io.Writer) {
	s.t.Helper()
	cmd := s.command(context.Background(), append([]string{"login", "up", "--no-browser"}, flags...)...)
	input, err := cmd.StdinPipe()
	if err != nil {
		s.t.Fatal(err)
	}
	login = s.start(cmd)
	testkit.Eventually(s.t, "an address to open", func() bool { return strings.HasSuffix(login.stdout.String(), "\n") })
	return login, strings.TrimSpace(login.stdout.String()), input
}

func TestLoginByBrowserAndByPasting(t *testing.T) {
	t.Parallel()
	s := newSite(t, `{"mcpServers": {"up": {"url": "`+serveBehindOAuth(t)+`", "oauth": {"clientId": "me"}}}}`)
	wantLoggedOut := func() {
		t.Helper()
		if out := s.try("call", "up/hello"); out.code != 1 || !strings.Contains(out.stderr, "meshlite login up") {
			t.Fatalf("with no login: %+v", out)
		}
	}
	wantLoggedIn := func(login *process) {
		t.Helper()
		if code := login.wait(); code != 0 || s.run("call", "up/hello") != "welcome" {
			t.Fatalf("the login ended with %d", code)
		}
	}
	wantLoggedOut()

	login, address, _ := s.startLogin()
	page, err := http.Get(address)
	if err != nil {
		t.Fatal(err)
	}
	if err := page.Body.Close(); err != nil || page.StatusCode != http.StatusOK {
		t.Fatalf("the browser got %v, %v", page, err)
	}
	wantLoggedIn(login)

	s.serve()
	s.run("login", "up", "--logout")
	wantLoggedOut()
	login, address, input := s.startLogin()
	request, err := url.Parse(address)
	if err != nil {
		t.Fatal(err)
	}
	fmt.Fprintf(input, "%s?code=c0de&state=%s\r\n", request.Query().Get("redirect_uri"), request.Query().Get("state"))
	wantLoggedIn(login)
}

func TestLoginSaysThatItsCallbackPortIsTaken(t *testing.T) {
	t.Parallel()
	taken := testkit.Listen(t)
	defer taken.Close()
	_, port, err := net.SplitHostPort(taken.Addr().String())
	testkit.Must(t, err)
	s := newSite(t, `{"mcpServers": {"up": {"url": "`+serveBehindOAuth(t)+`", "oauth": {"clientId": "me", "callbackPort": `+port+`}}}}`)
	login, address, input := s.startLogin()
	redirected, err := oauthtest.Browse(address)
	testkit.Must(t, err)
	testkit.WantContains(t, redirected, "http://localhost:"+port+"/callback?")
	fmt.Fprintln(input, redirected)
	if code := login.wait(); code != 0 {
		t.Fatalf("the login ended with %d", code)
	}
	testkit.WantContains(t, login.stderr.String(), "You will have to paste", port)
}

func TestASecretIsReadAsWindowsSavesIt(t *testing.T) {
	t.Parallel()
	child := testkit.Program(t, "test/testdata/mcpserver")
	s := newSite(t, fmt.Sprintf(`{"mcpServers": {"child": {"command": %q, "env": {"KEY": "${caller:KEY}"}, "credentials": "caller"}}}`, child))
	set := func(file string) error {
		command := s.command(t.Context(), "secret", "set", "child", "KEY", "--as", "program")
		command.Stdin = strings.NewReader(file)
		return command.Run()
	}
	for secret, file := range map[string]string{
		"u8": "\xef\xbb\xbfu8\r\n",
		"le": "\xff\xfel\x00e\x00\r\x00\n\x00",
		"be": "\xfe\xff\x00b\x00e\x00\n",
	} {
		testkit.Must(t, set(file))
		testkit.WantContains(t, s.run("call", "child/about"), `"KEY=`+secret+`"`)
	}
	if set("\xff\xfe"+strings.Repeat("x\x00", 1<<20)) == nil {
		t.Error("the start of a secret that is too long was stored")
	}
}

func TestCommandsManageAnIdentitysOwnCredentials(t *testing.T) {
	t.Parallel()
	child := testkit.Program(t, "test/testdata/mcpserver")
	s := newSite(t, fmt.Sprintf(`{"mcpServers": {
		"up": {"url": %q, "oauth": {"clientId": "me"}, "credentials": "caller", "forwardHeaders": ["Authorization"]},
		"child": {"command": %q, "env": {"KEY": "${caller:KEY}"}, "credentials": "caller"}}}`, serveBehindOAuth(t), child))
	testkit.WantContains(t, s.try("check").stderr, `"forwardHeaders" names Authorization`)

	// With no node running.
	s.wantFailure("meshlite secret set child KEY --as program", "call", "child/about")
	set := s.command(t.Context(), "secret", "set", "child", "KEY", "--as", "program")
	set.Stdin = strings.NewReader("sesame\r\n")
	testkit.Must(t, set.Run())
	testkit.WantContains(t, s.run("call", "child/about"), `"KEY=sesame"`)
	listed := s.run("secret", "list", "child", "--as", "program")
	testkit.WantContains(t, listed, "KEY")
	testkit.WantOmits(t, listed, "sesame")
	login, address, input := s.startLogin("--as", "program")
	redirected, err := oauthtest.Browse(address)
	testkit.Must(t, err)
	fmt.Fprintln(input, redirected)
	if code := login.wait(); code != 0 || s.run("call", "up/hello") != "welcome" {
		t.Fatalf("the login ended with %d", code)
	}

	node := s.serve()
	s.run("secret", "remove", "child", "KEY", "--as", "program")
	s.wantFailure("has no secret KEY", "call", "child/about")
	s.run("login", "up", "--logout", "--as", "program")
	s.wantFailure("meshlite login up --as program", "call", "up/hello")

	// On a node with no tokens, a browser on its machine is the identity "local".
	// An editor gets its link though the node has had no HTTP request.
	link := regexp.MustCompile(`http://\S+`).FindString(s.openEditor(nodetest.Modern).call("up__hello").Text())
	jar, err := cookiejar.New(nil)
	testkit.Must(t, err)
	page, err := (&http.Client{Jar: jar}).Get(link)
	testkit.Must(t, err)
	testkit.Must(t, page.Body.Close())
	nodetest.DialHTTP(t, node.url, nodetest.Modern, "").CallTool("up__hello").WantText(t, "welcome")
}
