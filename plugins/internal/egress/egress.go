// Package egress makes a plugin's HTTP requests, to the hosts that it was granted and no others.
//
// [Client.Do] makes two checks: of each URL, redirects included, and of each address that is
// about to be dialled. The rules for both are in rule.go.
package egress

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/meshlite/meshlite/tool"
)

// A Binding is a header that is added to requests for one host, out of the guest's sight.
type Binding struct {
	Host, Header, Value string
}

// Options configure a [Client].
type Options struct {
	// Hosts is the grant.
	Hosts    []string
	Bindings []Binding
	// PublicOnly, unless it is nil, reports whether addresses that are not public are refused whatever the grant.
	PublicOnly func() bool
	// Redact removes bound values from a response that a bound request got.
	Redact func(string) string
	// MaxBody bounds the body of a request, and that of a response.
	MaxBody tool.Size
}

// A Request is what a guest asks for. An empty Method is GET.
type Request struct {
	Method, URL string
	Header      http.Header
	Body        []byte
	// KeepRedirect makes a redirect the response, and does not follow it.
	KeepRedirect bool
}

// A Response has its whole body.
type Response struct {
	Status int
	Header http.Header
	Body   []byte
}

// A Client belongs to one plugin, so that no connection is shared between two grants.
type Client struct {
	options   Options
	rules     []rule
	bindings  []parsedBinding
	transport *http.Transport

	restriction atomic.Pointer[restriction] // nil until Restrict is called
}

// A parsedBinding is a Binding with the rule for its Host.
type parsedBinding struct {
	Binding
	rule rule
}

// New returns a client, or the first fault in the grant.
func New(options Options) (*Client, error) {
	c := &Client{options: options}
	for _, host := range options.Hosts {
		r, err := parseRule(host)
		if err != nil {
			return nil, err
		}
		c.rules = append(c.rules, r)
	}
	for _, b := range options.Bindings {
		r, err := parseRule(b.Host)
		if err != nil {
			return nil, err
		}
		if r.name == "*" {
			return nil, errors.New(`a secret that is bound to "*" would go to whoever the plugin likes`)
		}
		if r.scheme == "" && !r.isLocal() {
			r.scheme = "https" // Otherwise the guest could have the secret sent in the clear.
		}
		c.bindings = append(c.bindings, parsedBinding{Binding: b, rule: r})
	}
	dialer := &net.Dialer{
		Control: func(_, address string, _ syscall.RawConn) error { return c.checkAddress(address) },
	}
	c.transport = &http.Transport{
		DialContext:            dialer.DialContext,
		ForceAttemptHTTP2:      true,
		TLSHandshakeTimeout:    10 * time.Second,
		MaxIdleConns:           64,
		MaxIdleConnsPerHost:    64,
		IdleConnTimeout:        time.Minute,
		MaxResponseHeaderBytes: 256 << 10,
	}
	return c, nil
}

// CloseIdle closes the connections that no request is using.
func (c *Client) CloseIdle() { c.transport.CloseIdleConnections() }

// Do sends a request and follows its redirects. The error is a [*tool.Error].
func (c *Client) Do(ctx context.Context, r Request) (*Response, error) {
	if tool.Size(len(r.Body)) > c.options.MaxBody {
		return nil, tool.Errorf(tool.TooLarge, tool.NotRun, "the request's body is larger than %s", c.options.MaxBody)
	}
	request, err := http.NewRequestWithContext(ctx, strings.ToUpper(r.Method), r.URL, bytes.NewReader(r.Body))
	if err != nil {
		return nil, tool.Errorf(tool.Invalid, tool.NotRun, "bad HTTP request: %w", err)
	}
	if request.Method == http.MethodConnect || request.Method == http.MethodTrace {
		return nil, tool.Errorf(tool.Invalid, tool.NotRun, "a plugin cannot use the HTTP method %s", request.Method)
	}
	for name, values := range r.Header {
		// The transport chooses the framing, and decodes the body so that it can be redacted.
		name = http.CanonicalHeaderKey(name)
		if !slices.Contains([]string{"Accept-Encoding", "Connection", "Upgrade"}, name) {
			request.Header[name] = append(request.Header[name], values...)
		}
	}
	trip := &exchange{client: c}
	httpClient := &http.Client{Transport: trip}
	if r.KeepRedirect {
		httpClient.CheckRedirect = func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }
	}
	response, err := httpClient.Do(request)
	if err != nil {
		return nil, trip.failure(ctx, request, err)
	}
	defer response.Body.Close()
	body, err := io.ReadAll(io.LimitReader(response.Body, int64(c.options.MaxBody)+1))
	if err != nil {
		return nil, trip.failure(ctx, request, err)
	}
	if tool.Size(len(body)) > c.options.MaxBody {
		return nil, tool.Errorf(tool.TooLarge, tool.Unknown, "the response from %s is larger than %s", request.URL.Host, c.options.MaxBody)
	}
	return trip.redacted(&Response{Status: response.StatusCode, Header: response.Header, Body: body}), nil
}

func (c *Client) checkURL(u *url.URL) error {
	if !isHTTPScheme(u.Scheme) || u.Hostname() == "" {
		return tool.Errorf(tool.Invalid, tool.NotRun, "%q is not an http or https URL", u.Redacted())
	}
	if !c.grants(func(r rule) bool { return r.matches(u) }) {
		return tool.Errorf(tool.Denied, tool.NotRun, "the plugin may not reach %s://%s: add %q to its allow.hosts", u.Scheme, u.Host, u.Host)
	}
	return nil
}

// checkAddress checks the address that is about to be dialled, after any name was resolved.
func (c *Client) checkAddress(address string) error {
	to, err := netip.ParseAddrPort(address)
	if err != nil {
		return fmt.Errorf("check the address: %w", err)
	}
	switch {
	case isPublic(to.Addr()):
		return nil
	case c.options.PublicOnly != nil && c.options.PublicOnly():
		return tool.Errorf(tool.Denied, tool.NotRun, "%s is not a public address, and the tenant's options do not allow private addresses", to.Addr())
	case c.grants(func(r rule) bool { return r.grantsAddress(to) }):
		return nil
	default:
		return tool.Errorf(tool.Denied, tool.NotRun, "%s is not a public address: add %q to the plugin's allow.hosts to reach it", to.Addr(), to)
	}
}

// An exchange is one request with its redirects, each of which passes through RoundTrip.
type exchange struct {
	client   *Client
	answered bool // a server has answered, and so may have acted
	// redact is nil until a request has carried a bound secret.
	redact func(string) string
}

func (e *exchange) RoundTrip(request *http.Request) (*http.Response, error) {
	if err := e.client.checkURL(request.URL); err != nil {
		return nil, err
	}
	bindings, redact, transport := e.client.bindings, e.client.options.Redact, e.client.transport
	if r := e.client.restriction.Load(); r != nil {
		bindings, redact, transport = r.bindings, r.redact, r.transport
	}
	for _, b := range bindings {
		if b.rule.matches(request.URL) {
			// The header goes on a copy, so that no redirect inherits it.
			request = request.Clone(request.Context())
			request.Header.Set(b.Header, b.Value)
			e.redact = redact
		}
	}
	response, err := transport.RoundTrip(request)
	e.answered = e.answered || err == nil
	return response, err
}

// redacted removes secrets that a server may have echoed.
func (e *exchange) redacted(response *Response) *Response {
	if e.redact != nil {
		response.Body = []byte(e.redact(string(response.Body)))
		for _, values := range response.Header {
			for i := range values {
				values[i] = e.redact(values[i])
			}
		}
	}
	return response
}

// failure turns the transport's error into one that says whether the request may have been acted on.
func (e *exchange) failure(ctx context.Context, request *http.Request, err error) error {
	if ctx.Err() != nil {
		return tool.Interrupted(ctx, tool.Unknown)
	}
	outcome := tool.Unknown
	netErr, isNetErr := errors.AsType[*net.OpError](err)
	dialFailed := isNetErr && netErr.Op == "dial"
	refusal, isRefusal := errors.AsType[*tool.Error](err)
	if !e.answered && (isRefusal || dialFailed) {
		outcome = tool.NotRun
	}
	if isRefusal {
		return tool.Errorf(refusal.Code, outcome, "%s", refusal.Message)
	}
	if wrapper, ok := errors.AsType[*url.Error](err); ok {
		err = wrapper.Err // The wrapper's text has the URL, whose query may hold a credential.
	}
	return tool.Errorf(tool.Unavailable, outcome, "%s %s: %w", request.Method, request.URL.Host, err)
}
