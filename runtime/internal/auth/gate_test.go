package auth

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/goleak"

	"github.com/meshlite/meshlite/internal/storekit"
	"github.com/meshlite/meshlite/internal/testkit"
	"github.com/meshlite/meshlite/store"
	"github.com/meshlite/meshlite/tool"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// recordedGrants holds what a gate has granted, by identity.
type recordedGrants struct{ sync.Map }

func (g *recordedGrants) Grant(identity tool.Identity, patterns []string) {
	g.Store(identity, patterns)
}
func (g *recordedGrants) SetGroups(tool.Identity, []string) {}
func (g *recordedGrants) Revoke(identity tool.Identity)     { g.Delete(identity) }

// loadGate returns a gate that has read its tokens from shared.
func loadGate(t *testing.T, shared store.Store, cfg Config) *Gate {
	t.Helper()
	g, err := New(cfg, shared, &recordedGrants{}, slog.New(slog.DiscardHandler))
	if err == nil {
		err = g.Load(t.Context())
	}
	if err != nil {
		t.Fatal(err)
	}
	return g
}

func newGate(t *testing.T, cfg Config) *Gate {
	t.Helper()
	return loadGate(t, storekit.Open(t, filepath.Join(t.TempDir(), "db")), cfg)
}

// newRequest makes, without sending it, a request as it arrives on a loopback port.
// pairs are the names and values of its headers, but "Host", "Local" and "Remote" set its
// host and the addresses of its connection.
func newRequest(pairs ...string) *http.Request {
	r := httptest.NewRequest(http.MethodPost, "http://127.0.0.1:7700/mcp", nil)
	r.RemoteAddr = "127.0.0.1:50000"
	local := "127.0.0.1"
	for pair := range slices.Chunk(pairs, 2) {
		name, value := pair[0], pair[1]
		switch name {
		case "Host":
			r.Host = value
		case "Remote":
			r.RemoteAddr = value
		case "Local":
			local = value
		default:
			r.Header.Add(name, value)
		}
	}
	return r.WithContext(context.WithValue(r.Context(), http.LocalAddrContextKey, &net.TCPAddr{IP: net.ParseIP(local)}))
}

func withToken(secret string, pairs ...string) *http.Request {
	return newRequest(append(pairs, "Authorization", "Bearer "+secret)...)
}

func statusOf(g *Gate, r *http.Request) int {
	if _, refusal := g.Admit(r); refusal != nil {
		return refusal.Status
	}
	return http.StatusOK
}

func wantStatus(t *testing.T, what string, g *Gate, r *http.Request, want int) {
	t.Helper()
	if got := statusOf(g, r); got != want {
		t.Errorf("%s: status %d, want %d", what, got, want)
	}
}

func admit(t *testing.T, g *Gate, r *http.Request) Principal {
	t.Helper()
	who, refusal := g.Admit(r)
	if refusal != nil {
		t.Fatalf("refused: %+v", refusal)
	}
	return who
}

func createToken(t *testing.T, g *Gate, name string, allow ...string) string {
	t.Helper()
	secret, err := g.Create(t.Context(), name, allow, 0)
	if err != nil {
		t.Fatal(err)
	}
	return secret
}

// oneToken returns a configuration's tokens: one named "fixed".
func oneToken(secret string) map[string]Hashed {
	sum := sha256.Sum256([]byte(secret))
	return map[string]Hashed{"fixed": {SHA256: hex.EncodeToString(sum[:])}}
}

func TestForeignSitesAreRefused(t *testing.T) {
	t.Parallel()
	gates := []*Gate{
		newGate(t, Config{}),
		newGate(t, Config{Tokens: oneToken("s")}),
		newGate(t, Config{Tokens: oneToken("s"), PublicURL: "https://MCP.example.com:443"}),
	}
	for _, row := range []struct {
		pairs []string
		want  [3]int // without credentials, with them, and with a public URL
	}{
		{nil, [3]int{200, 200, 200}},
		{[]string{"Host", "LocalHost:7700"}, [3]int{200, 200, 200}},
		{[]string{"Host", "[::1]", "Remote", "[::1]:4"}, [3]int{200, 200, 200}},
		{[]string{"Host", "evil.example"}, [3]int{403, 403, 403}},
		{[]string{"Host", "localhost.evil.example"}, [3]int{403, 403, 403}},
		{[]string{"Host", "127.0.0.1.evil.example:7700"}, [3]int{403, 403, 403}},
		{[]string{"Host", ""}, [3]int{403, 403, 403}},
		{[]string{"Host", "mcp.example.com"}, [3]int{403, 403, 200}},
		{[]string{"Host", "box.example", "Local", "192.0.2.1"}, [3]int{403, 200, 403}},
		{[]string{"Host", "192.0.2.1:7700", "Local", "192.0.2.1"}, [3]int{403, 200, 200}},
		{[]string{"Host", "box.example", "Local", "192.0.2.1", "Origin", "http://box.example"}, [3]int{403, 200, 403}},
		{[]string{"Host", "box.example", "Local", "192.0.2.1", "Origin", "http://localhost"}, [3]int{403, 403, 403}},
		{[]string{"Origin", "http://localhost:7700"}, [3]int{200, 200, 403}},
		{[]string{"Origin", "https://mcp.example.com"}, [3]int{403, 403, 200}},
		{[]string{"Origin", "http://mcp.example.com"}, [3]int{403, 403, 403}},
		{[]string{"Origin", "https://mcp.example.com:8443"}, [3]int{403, 403, 403}},
		{[]string{"Origin", "null"}, [3]int{403, 403, 403}},
		{[]string{"Origin", "http://localhost", "Origin", "http://evil.example"}, [3]int{403, 403, 403}},
		{[]string{"X-Forwarded-For", "192.0.2.9"}, [3]int{403, 200, 200}},
		{[]string{"Forwarded", "for=192.0.2.9"}, [3]int{403, 200, 200}},
		{[]string{"X-Real-IP", "192.0.2.9"}, [3]int{403, 200, 200}},
		{[]string{"Remote", "192.0.2.9:4"}, [3]int{403, 200, 200}},
	} {
		var got [3]int
		for i, g := range gates {
			got[i] = statusOf(g, withToken("s", row.pairs...))
		}
		if got != row.want {
			t.Errorf("%q: statuses %v, want %v", row.pairs, got, row.want)
		}
	}
}

func TestCheckListen(t *testing.T) {
	t.Parallel()
	open := newGate(t, Config{})
	closed := newGate(t, Config{Tokens: oneToken("s")})
	for address, loopback := range map[string]bool{
		"127.0.0.1:1": true, "localhost:1": true, "[::1]:1": true,
		":1": false, "0.0.0.0:1": false, "[::]:1": false, "192.0.2.1:1": false, "box.example:1": false,
	} {
		if err := open.CheckListen(address); (err == nil) != loopback {
			t.Errorf("%s without credentials: %v", address, err)
		}
		if err := closed.CheckListen(address); err != nil {
			t.Errorf("%s with credentials: %v", address, err)
		}
	}
}

func TestTokenLife(t *testing.T) {
	t.Parallel()
	path := filepath.Join(t.TempDir(), "db")
	file := storekit.Open(t, path)
	g := loadGate(t, file, Config{})
	anonymous := admit(t, g, newRequest())
	secret := createToken(t, g, "ci", "fs/*")
	if anonymous.Identity != tool.Local || anonymous.Valid.Err() == nil {
		t.Errorf("the first token left %q admitted", anonymous.Identity)
	}
	if _, err := g.Create(t.Context(), "ci", nil, 0); tool.CodeOf(err) != tool.Conflict {
		t.Errorf("a second token of that name: %v", err)
	}
	who := admit(t, g, newRequest("Authorization", "bearer  "+secret))
	grants := g.grants.(*recordedGrants)
	if allow, _ := grants.Load(who.Identity); who.Identity != "token:ci" || allow.([]string)[0] != "fs/*" {
		t.Errorf("admitted as %q with %v", who.Identity, allow)
	}
	wantStatus(t, "no token", g, newRequest(), 401)
	wantStatus(t, "another token", g, withToken(secret+"x"), 401)
	if data, err := os.ReadFile(path); err != nil || strings.Contains(string(data), strings.TrimPrefix(secret, "mlt_")) {
		t.Errorf("the store holds the token itself (%v)", err)
	}

	if err := g.Revoke(t.Context(), "ci"); err != nil {
		t.Fatal(err)
	}
	if _, granted := grants.Load(who.Identity); granted || tool.CodeOf(context.Cause(who.Valid)) != tool.Denied {
		t.Errorf("after revoking: granted %v, cause %v", granted, context.Cause(who.Valid))
	}
	if err := g.Revoke(t.Context(), "ci"); tool.CodeOf(err) != tool.NotFound {
		t.Errorf("revoking twice: %v", err)
	}
	wantStatus(t, "the revoked token", g, withToken(secret), 401)
	file.Close()
	wantStatus(t, "no token after a restart", loadGate(t, storekit.Open(t, path), Config{}), newRequest(), 401)
}

func TestRemovingAConfiguredTokenDoesNotReopen(t *testing.T) {
	t.Parallel()
	g := newGate(t, Config{Tokens: oneToken("s")})
	who := admit(t, g, withToken("s"))
	if err := g.Revoke(t.Context(), "fixed"); err == nil || !strings.Contains(err.Error(), "configuration") {
		t.Errorf("revoking a configured token: %v", err)
	}
	if err := g.Configure(t.Context(), Config{Tokens: oneToken("s")}); err != nil || who.Valid.Err() != nil {
		t.Errorf("a reload that keeps the token: %v, %v", err, who.Valid.Err())
	}
	if err := g.Configure(t.Context(), Config{}); err != nil || who.Valid.Err() == nil {
		t.Errorf("a reload that drops the token left it valid (%v)", err)
	}
	wantStatus(t, "after the reload", g, newRequest(), 401)
	wantStatus(t, "after a restart", loadGate(t, g.store, Config{}), newRequest(), 401)
}

func TestTokenExpires(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		g := newGate(t, Config{})
		secret, err := g.Create(t.Context(), "short", nil, time.Hour)
		if err != nil {
			t.Fatal(err)
		}
		wantStatus(t, "fresh", g, withToken(secret), 200)
		time.Sleep(time.Hour)
		wantStatus(t, "expired", g, withToken(secret), 401)
	})
}

// A flakyStore is a store whose reads can be made to fail.
type flakyStore struct {
	store.Store
	down atomic.Bool
}

func (f *flakyStore) Scan(ctx context.Context, prefix, after string, limit int) ([]store.Entry, error) {
	if f.down.Load() {
		return nil, tool.Errorf(tool.Unavailable, tool.NotRun, "down")
	}
	return f.Store.Scan(ctx, prefix, after, limit)
}

func TestReplicasFollowTheStore(t *testing.T) {
	t.Parallel()
	first := newGate(t, Config{})
	shared := &flakyStore{Store: first.store}
	shared.down.Store(true)
	second, err := New(Config{}, shared, &recordedGrants{}, first.log)
	if err != nil {
		t.Fatal(err)
	}
	var running sync.WaitGroup
	running.Go(func() { second.Run(t.Context()) })
	t.Cleanup(running.Wait)
	wantStatus(t, "before the store has been read", second, newRequest(), 503)

	shared.down.Store(false)
	secret := createToken(t, first, "ci")
	testkit.Eventually(t, "the token reaches the replica", func() bool {
		return statusOf(second, withToken(secret)) == 200 && second.Required()
	})
	who := admit(t, second, withToken(secret))
	shared.down.Store(true)
	if err := second.Load(t.Context()); err == nil {
		t.Error("read a store that is down")
	}
	wantStatus(t, "while the store is down", second, withToken(secret), 200)
	if err := first.Revoke(t.Context(), "ci"); err != nil {
		t.Fatal(err)
	}
	shared.down.Store(false)
	testkit.Eventually(t, "the revocation reaches the replica", func() bool { return who.Valid.Err() != nil })
}

func TestEmbedderAuthenticates(t *testing.T) {
	t.Parallel()
	g := newGate(t, Config{Tokens: oneToken("s"), Authenticate: func(r *http.Request) (Principal, error) {
		if r.Header.Get("Cookie") == "" {
			return Principal{}, errors.New("sign in first")
		}
		return Principal{Identity: tool.Identity(r.Header.Get("User"))}, nil
	}})
	if who := admit(t, g, newRequest("Cookie", "c", "User", "user:ann")); who.Identity != "user:ann" {
		t.Errorf("admitted as %q", who.Identity)
	}
	wantStatus(t, "a token of the node", g, withToken("s"), 200)
	wantStatus(t, "an empty identity", g, newRequest("Cookie", "c"), 401)
	if _, refusal := g.Admit(newRequest()); refusal == nil || refusal.Message != "sign in first" {
		t.Errorf("without a cookie: %+v", refusal)
	}
}

func TestBadConfigurations(t *testing.T) {
	t.Parallel()
	for want, cfg := range map[string]Config{
		"publicURL must":  {PublicURL: "mcp.example.com"},
		"64 hexadecimal":  {Tokens: map[string]Hashed{"a": {SHA256: "mlt_pasted"}}},
		"the same hash":   {Tokens: map[string]Hashed{"a": oneToken("s")["fixed"], "b": oneToken("s")["fixed"]}},
		"must not":        {Tokens: map[string]Hashed{"a/b": oneToken("s")["fixed"]}},
		"an https URL":    {Issuer: &Issuer{URL: "http://id.example", Audience: "a"}},
		"needs an audien": {Issuer: &Issuer{URL: "https://id.example"}},
	} {
		if err := cfg.Check(); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "mlt_") {
			t.Errorf("want an error with %q, got %v", want, err)
		}
	}
}
