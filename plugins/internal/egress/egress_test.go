package egress

import (
	"compress/gzip"
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/meshlite/meshlite/tool"
)

func newClient(t *testing.T, hosts []string, bindings ...Binding) *Client {
	t.Helper()
	redact := strings.NewReplacer("s3cret", "[redacted]").Replace
	client, err := New(Options{Hosts: hosts, Bindings: bindings, Redact: redact, MaxBody: tool.KiB})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(client.CloseIdle)
	return client
}

func newServer(t *testing.T, handler http.HandlerFunc) string {
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	return server.URL
}

func parse(t *testing.T, text string) *url.URL {
	t.Helper()
	u, err := url.Parse(text)
	if err != nil {
		t.Fatal(err)
	}
	return u
}

// The first three tests only ask for decisions, and dial nothing.

func TestWhichURLsAGrantCovers(t *testing.T) {
	for _, c := range []struct {
		grant, url string
		allowed    bool
	}{
		{"api.example.com", "https://API.example.com./x", true},
		{"api.example.com", "http://api.example.com:8080", true},
		{"api.example.com", "https://api.example.com.other.example", false},
		{"api.example.com", "https://api.example.com@other.example", false},
		{"api.example.com", "https://sub.api.example.com", false},
		{"api.example.com", "https://ap\u0130.example.com", false}, // Unicode lowers it to "i", and DNS gets another name
		{"*.wiki.example", "https://a.w\u0130ki.example", false},
		{"api.example.com", "ftp://api.example.com", false},
		{"*.example.com", "https://a.b.example.com", true},
		{"*.example.com", "https://example.com", false},
		{"*.example.com", "https://badexample.com", false},
		{"*.2.1", "http://192.0.2.1", false},
		{"example.com:443", "https://example.com", true},
		{"example.com:443", "http://example.com", false},
		{"https://example.com/", "http://example.com", false},
		{"*", "https://anything.example", true},
		{"*", "file:///etc/hostname", false},
		{"10.0.0.0/8", "http://10.1.2.3", true},
		{"10.0.0.0/8", "http://example.com", false},
		{"[::1]:80", "http://[::1]", true},
		{"fd00::/8", "http://[fd00::5]", true},
	} {
		if err := newClient(t, []string{c.grant}).checkURL(parse(t, c.url)); (err == nil) != c.allowed {
			t.Errorf("%s with the grant %s: %v", c.url, c.grant, err)
		}
	}
}

func TestLocalAddressesMustBeNamedOutright(t *testing.T) {
	byName := newClient(t, []string{"*", "db.internal", "*.localhost"})
	for _, address := range []string{
		"127.0.0.1", "127.9.9.9", "0.0.0.0", "0.1.2.3", "10.0.0.1", "172.16.0.1", "192.168.1.1", "169.254.1.1", "100.64.0.1",
		"224.0.0.1", "255.255.255.255", "[::1]", "[::]", "[fe80::1%eth0]", "[fd00::1]", "[ff02::1]",
		"[::ffff:127.0.0.1]", "[::10.0.0.1]", "[64:ff9b::10.0.0.1]", "[2002:a00:1::]",
	} {
		if err := byName.checkAddress(address + ":80"); tool.CodeOf(err) != tool.Denied || !strings.Contains(err.Error(), "allow.hosts") {
			t.Errorf("%s: %v", address, err)
		}
	}
	for _, c := range []struct {
		grant, address string
		allowed        bool
	}{
		{"*", "192.0.2.1:443", true},
		{"*", "[2001:db8::1]:443", true},
		{"*", "[64:ff9b::192.0.2.1]:443", true},
		{"127.0.0.1", "[::ffff:127.0.0.1]:80", true},
		{"127.0.0.1:8080", "127.0.0.1:8081", false},
		{"localhost", "[::1]:80", true},
		{"localhost", "10.0.0.1:80", false},
		{"10.0.0.0/24", "10.0.0.9:80", true},
		{"10.0.0.0/24", "10.0.1.9:80", false},
	} {
		if err := newClient(t, []string{c.grant}).checkAddress(c.address); (err == nil) != c.allowed {
			t.Errorf("%s with the grant %s: %v", c.address, c.grant, err)
		}
	}
}

func TestPublicOnlyOverridesTheGrant(t *testing.T) {
	publicOnly := true
	client, err := New(Options{Hosts: []string{"*", "localhost", "0.0.0.0/0", "::/0"}, PublicOnly: func() bool { return publicOnly }})
	if err != nil {
		t.Fatal(err)
	}
	for _, publicOnly = range []bool{true, false} {
		for address, isPublic := range map[string]bool{"192.0.2.1": true, "127.0.0.1": false, "10.0.0.1": false, "[fd00::1]": false} {
			if err := client.checkAddress(address + ":80"); (err == nil) != (isPublic || !publicOnly) {
				t.Errorf("%s with PublicOnly %t: %v", address, publicOnly, err)
			}
		}
	}
}

func TestABoundSecretIsNotSentInTheClearUnasked(t *testing.T) {
	for host, sent := range map[string]bool{"example.com": false, "http://example.com": true} {
		if newClient(t, nil, Binding{Host: host}).bindings[0].rule.matches(parse(t, "http://example.com")) != sent {
			t.Errorf("bound to %s, sent over HTTP: %t", host, !sent)
		}
	}
}

func TestTheDialledAddressAndEachRedirectAreChecked(t *testing.T) {
	var reached atomic.Bool
	other := newServer(t, func(http.ResponseWriter, *http.Request) { reached.Store(true) })
	granted := newServer(t, func(w http.ResponseWriter, r *http.Request) { http.Redirect(w, r, other, http.StatusFound) })
	for _, c := range []struct {
		hosts     []string
		url, says string
	}{
		{[]string{"*"}, other, "(denied, not_run)"},
		{[]string{granted}, granted, "may not reach " + other},
		{[]string{granted, "*"}, granted, "not a public address"},
		{[]string{granted}, granted, "(denied, unknown)"},
	} {
		if _, err := newClient(t, c.hosts).Do(t.Context(), Request{URL: c.url}); err == nil || !strings.Contains(err.Error(), c.says) {
			t.Errorf("with %q: got %v, want %q", c.hosts, err, c.says)
		}
	}
	if reached.Load() {
		t.Error("the server that was not granted got a request")
	}
}

func TestABoundSecretGoesOnlyToItsHost(t *testing.T) {
	other := newServer(t, func(w http.ResponseWriter, r *http.Request) { fmt.Fprintf(w, "%d bytes", len(r.Header.Get("X-Key"))) })
	bound := newServer(t, func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/away" {
			http.Redirect(w, r, other, http.StatusFound)
			return
		}
		w.Header().Set("X-Echo", r.Header.Get("X-Key"))
		w.Header().Set("Content-Encoding", "gzip")
		zipped := gzip.NewWriter(w)
		defer zipped.Close()
		fmt.Fprint(zipped, r.Header["X-Key"])
	})
	client := newClient(t, []string{"127.0.0.1"}, Binding{Host: bound, Header: "X-Key", Value: "s3cret"})

	response, err := client.Do(t.Context(), Request{URL: bound, Header: http.Header{"x-key": {"mine"}, "accept-encoding": {"gzip"}}})
	if err != nil || string(response.Body) != "[[redacted]]" || response.Header.Get("X-Echo") != "[redacted]" {
		t.Errorf("the echo is %+v, %v", response, err)
	}
	response, err = client.Do(t.Context(), Request{URL: bound + "/away"})
	if err != nil || string(response.Body) != "0 bytes" {
		t.Errorf("after a redirect: %+v, %v", response, err)
	}
}

func TestRequestsAreBounded(t *testing.T) {
	server := newServer(t, func(w http.ResponseWriter, r *http.Request) {
		switch r.URL.Path {
		case "/endless":
			for r.Context().Err() == nil {
				fmt.Fprint(w, strings.Repeat("x", 4096))
			}
		case "/loop":
			http.Redirect(w, r, "/loop", http.StatusFound)
		default:
			<-r.Context().Done()
		}
	})
	client := newClient(t, []string{server})
	brief, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	for _, c := range []struct {
		ctx     context.Context
		request Request
		code    tool.Code
	}{
		{brief, Request{URL: server + "/stall"}, tool.Timeout},
		{t.Context(), Request{URL: server + "/endless"}, tool.TooLarge},
		{t.Context(), Request{URL: server, Body: make([]byte, 1025)}, tool.TooLarge},
		{t.Context(), Request{URL: server + "/loop"}, tool.Unavailable},
		{t.Context(), Request{URL: server, Method: "connect"}, tool.Invalid},
		{t.Context(), Request{URL: "no scheme"}, tool.Invalid},
	} {
		if _, err := client.Do(c.ctx, c.request); tool.CodeOf(err) != c.code {
			t.Errorf("%s %s: got %v, want %s", c.request.Method, c.request.URL, err, c.code)
		}
	}
}
