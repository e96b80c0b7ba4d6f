package access_test

import (
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/coreos/go-oidc/v3/oidc"
	"github.com/coreos/go-oidc/v3/oidc/oidctest"

	"github.com/meshlite/meshlite/internal/testkit"
	"github.com/meshlite/meshlite/runtime"
	"github.com/meshlite/meshlite/test/internal/nodetest"
	"github.com/meshlite/meshlite/tool"
)

func TestAuthRevocationStopsEverythingAtOnce(t *testing.T) {
	t.Parallel()
	for _, version := range []string{nodetest.Legacy, nodetest.Modern} {
		t.Run(version, func(t *testing.T) {
			node := nodetest.New(t, runtime.Config{})
			url := nodetest.Serve(t, node)
			gate := nodetest.AddGate(t, node, "t/wait")
			asked := make(chan error, 1)
			nodetest.AddHandler(t, node, "t/asks", func(ctx context.Context, call *tool.Call) (tool.Result, error) {
				result, err := nodetest.AsksForName(ctx, call)
				asked <- err
				return result, err
			})
			client := nodetest.DialHTTP(t, url, version, nodetest.CanElicit, nodetest.BearerToken(t, node, "ci", "t/*")...)
			other := nodetest.DialHTTP(t, url, version, "", nodetest.BearerToken(t, node, "other", "t/*")...)
			if client.IsModern() {
				client.Request("subscriptions/listen", `{"notifications":{"toolsListChanged":true}}`)
			}
			client.CallTool("t__asks")
			id := client.Start("tools/call", `{"name":"t__wait"}`)
			testkit.Receive(t, "the start", gate.Entered)

			testkit.Must(t, node.RevokeToken(t.Context(), "ci"))
			if testkit.Receive(t, "the running call's end", gate.Left) == nil {
				t.Error("the running call went on")
			}
			if testkit.Receive(t, "the asking call's end", asked) == nil {
				t.Error("the asking call went on")
			}
			reply := client.Next()
			for reply.At("id") != id {
				reply = client.Next()
			}
			reply.Want(t, "result _meta meshlite/error code", `"denied"`)
			client.AwaitStreamsEnd()
			again := nodetest.Post(t, url, client.FormatRequest("1", "tools/list", `{}`), client.Headers...)
			if again.StatusCode != http.StatusUnauthorized {
				t.Errorf("status %d after the revocation", again.StatusCode)
			}
			other.WantQuiet()
		})
	}
}

func TestAuthBindsSessionsAndListsToTheirIdentity(t *testing.T) {
	t.Parallel()
	fixed := runtime.TokenHash{SHA256: fmt.Sprintf("%X", sha256.Sum256([]byte("secret"))), Allow: []string{"t/b"}}
	node := nodetest.New(t, runtime.Config{Auth: runtime.Auth{Tokens: map[string]runtime.TokenHash{"bob": fixed}}})
	url := nodetest.Serve(t, node)
	for _, address := range []string{"t/a", "t/b"} {
		nodetest.AddHandler(t, node, address, func(_ context.Context, call *tool.Call) (tool.Result, error) {
			return tool.Text(fmt.Sprint(call.Caller.Identity, len(call.Caller.Headers))), nil
		})
	}
	ann := nodetest.DialHTTP(t, url, nodetest.Legacy, "", nodetest.BearerToken(t, node, "ann", "t/a")...)
	bob := nodetest.DialHTTP(t, url, nodetest.Modern, "", "Authorization", "Bearer secret")
	ann.CallTool("t__a").WantText(t, "token:ann0")
	bob.CallTool("t__b").WantText(t, "token:bob0")
	bob.CallTool("t__a").Want(t, "error code", "-32602")
	list := string(ann.Request("tools/list", `{}`))
	testkit.WantContains(t, list, "t__a")
	testkit.WantOmits(t, list, "t__b")
	for _, method := range []string{http.MethodPost, http.MethodGet, http.MethodDelete} {
		for authorization, want := range map[string]int{"Bearer secret": 403, "": 401} {
			headers := slices.Concat(ann.Headers, []string{"Authorization", authorization})
			response, err := nodetest.DoHTTP(t.Context(), t, method, url, ann.FormatRequest("1", "ping", `{}`), headers...)
			testkit.Must(t, err)
			challenged := response.Header.Get("WWW-Authenticate") != ""
			if response.StatusCode != want || challenged != (want == http.StatusUnauthorized) {
				t.Errorf("%s on ann's session with %q: status %d", method, authorization, response.StatusCode)
			}
		}
	}
	ann.WantQuiet()

	tokens, err := node.Tokens(t.Context())
	testkit.Must(t, err)
	if len(tokens) != 2 || tokens[0].Name != "ann" || tokens[0].Created.IsZero() || !tokens[1].Configured {
		t.Errorf("the tokens are %+v", tokens)
	}
	_, err = node.Reload(t.Context(), runtime.Config{})
	testkit.Must(t, err)
	bob.CallTool("t__b").Want(t, "error data meshlite/error code", `"denied"`)
}

func TestAuthTokensOutliveTheNode(t *testing.T) {
	t.Parallel()
	cfg := runtime.Config{DataDir: t.TempDir()}
	first := nodetest.New(t, cfg)
	if first.CheckListen("0.0.0.0:7700") == nil {
		t.Error("a node without credentials may listen on the network")
	}
	header := nodetest.BearerToken(t, first, "ci", "t/*")
	testkit.Must(t, first.Close())
	second := nodetest.New(t, cfg)
	nodetest.AddHandler(t, second, "t/x", nodetest.Says("still"))
	testkit.Must(t, second.CheckListen("0.0.0.0:7700"))
	nodetest.DialHTTP(t, nodetest.Serve(t, second), nodetest.Modern, "", header...).CallTool("t__x").WantText(t, "still")
}

func TestAuthOfAnEmbedder(t *testing.T) {
	t.Parallel()
	node := nodetest.New(t, runtime.Config{
		Access: []runtime.Rule{{Who: []string{"group:eng"}, Allow: []string{"t/*"}}},
		Auth: runtime.Auth{Authenticate: func(r *http.Request) (runtime.Principal, error) {
			lifetime, err := time.ParseDuration(r.Header.Get("Lifetime"))
			if err != nil {
				return runtime.Principal{}, errors.New("sign in")
			}
			return runtime.Principal{Identity: "user:ann", Groups: []string{"eng"}, Expires: time.Now().Add(lifetime)}, nil
		}},
	})
	nodetest.AddHandler(t, node, "t/x", nodetest.Says("in"))
	_, err := node.Reload(t.Context(), runtime.Config{Access: []runtime.Rule{{Who: []string{"group:eng"}, Allow: []string{"t/x"}}}})
	testkit.Must(t, err)
	client := nodetest.DialHTTP(t, nodetest.Serve(t, node), nodetest.Modern, "")
	client.CallTool("t__x").Want(t, "error data meshlite/error code", `"denied"`)
	client.Request("tools/call", `{"name":"t__x"}`, "Lifetime", "1h").WantText(t, "in")
	client.Start("subscriptions/listen", `{"notifications":{}}`, "Lifetime", "200ms")
	client.AwaitStreamsEnd() // the stream ends with the credential
}

func TestAuthPointsOAuthClientsToTheIssuer(t *testing.T) {
	t.Parallel()
	issuer := httptest.NewServer(http.NotFoundHandler())
	defer issuer.Close()
	node := nodetest.New(t, runtime.Config{Auth: runtime.Auth{OIDC: runtime.OIDC{Issuer: issuer.URL, Audience: "mesh"}}})
	url := nodetest.Serve(t, node)
	_, metadata, _ := strings.Cut(nodetest.Post(t, url, "{}").Header.Get("WWW-Authenticate"), "resource_metadata=")
	response, err := nodetest.DoHTTP(t.Context(), t, http.MethodGet, strings.Trim(metadata, `"`), "")
	testkit.Must(t, err)
	body, err := io.ReadAll(response.Body)
	testkit.Must(t, err)
	nodetest.Message(body).Want(t, "resource", `"`+url+`"`)
	nodetest.Message(body).Want(t, "authorization_servers", `["`+issuer.URL+`"]`)
}

func TestAuthJudgesAJWTByItsGroups(t *testing.T) {
	t.Parallel()
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	testkit.Must(t, err)
	provider := &oidctest.Server{
		PublicKeys: []oidctest.PublicKey{{PublicKey: key.Public(), KeyID: "k", Algorithm: oidc.ES256}},
		Algorithms: []string{oidc.ES256},
	}
	issuer := httptest.NewServer(provider)
	defer issuer.Close()
	provider.SetIssuer(issuer.URL)
	node := nodetest.New(t, runtime.Config{
		Auth:   runtime.Auth{OIDC: runtime.OIDC{Issuer: issuer.URL, Audience: "mesh"}},
		Access: []runtime.Rule{{Who: []string{"group:eng"}, Allow: []string{"t/*"}}},
	})
	nodetest.AddHandler(t, node, "t/who", func(_ context.Context, call *tool.Call) (tool.Result, error) {
		return tool.Text(string(call.Caller.Identity)), nil
	})
	memberOf := func(group string) []string {
		claims := fmt.Sprintf(`{"iss":%q,"aud":"mesh","sub":"ann","groups":[%q],"exp":%d}`, issuer.URL, group, time.Now().Add(time.Hour).Unix())
		return []string{"Authorization", "Bearer " + oidctest.SignIDToken(key, "k", oidc.ES256, claims)}
	}
	for _, version := range []string{nodetest.Legacy, nodetest.Modern} {
		client := nodetest.DialHTTP(t, nodetest.Serve(t, node), version, "", memberOf("eng")...)
		client.CallTool("t__who").WantText(t, "user:ann")
		// Each request is authorized by its own token, even within an MCP session.
		client.Request("tools/call", `{"name":"t__who"}`, memberOf("sales")...).Want(t, "error code", "-32602")
	}
}

func TestATokenHasTheRightsOfItsGroups(t *testing.T) {
	t.Parallel()
	cfg := runtime.Config{DataDir: t.TempDir(), Access: []runtime.Rule{{Who: []string{"group:eng"}, Allow: []string{"s/*"}}}}
	node := nodetest.New(t, cfg)
	for _, group := range []string{"", "e*", "group:eng", "a\nb"} {
		_, err := node.CreateToken(t.Context(), "bad", runtime.TokenOptions{Groups: []string{group}})
		nodetest.WantFailure(t, err, tool.Invalid, tool.NotRun, "group")
	}
	if node.NeedsCredentials() {
		t.Error("a token that was refused closed the node")
	}
	secret, err := node.CreateToken(t.Context(), "ci", runtime.TokenOptions{Groups: []string{"eng", "ops"}})
	testkit.Must(t, err)
	testkit.Must(t, node.Close())

	node = nodetest.New(t, cfg)
	nodetest.AddHandler(t, node, "s/groups", func(_ context.Context, call *tool.Call) (tool.Result, error) {
		return tool.Text(strings.Join(call.Caller.Groups, " ")), nil
	})
	client := nodetest.DialHTTP(t, nodetest.Serve(t, node), nodetest.Modern, "{}", "Authorization", "Bearer "+secret)
	client.CallTool("s__groups").WantText(t, "eng ops")
	// A schedule, and whoever else acts as the token, names no groups.
	nodetest.CallText(t, node, "s/groups", nil, runtime.As("token:ci"))

	testkit.Must(t, node.RevokeToken(t.Context(), "ci"))
	nodetest.BearerToken(t, node, "ci")
	nodetest.WantFailure(t, nodetest.CallError(t, node, "s/groups", runtime.As("token:ci")), tool.NotFound, tool.NotRun)
}
