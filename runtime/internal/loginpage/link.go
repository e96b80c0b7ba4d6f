package loginpage

// This file makes and reads links. A link is signed and is not stored, so a caller with no login
// costs no write. It grants nothing, and does not say whom it is for.

import (
	"cmp"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/meshlite/meshlite/runtime/internal/credentials"
	"github.com/meshlite/meshlite/tool"
)

const linkLifetime = time.Hour

var (
	errBadLink     = errors.New("this is not a whole link to a login")
	errExpiredLink = errors.New("this link has expired; call the tool again for a new one")
)

type link struct {
	source string
	// forUser says that the link is for a user of the issuer, who can be sent there to sign in.
	forUser bool
	expires int64 // Unix seconds
	// tag ties the link to its owner. It covers every other field.
	tag string
}

// Link returns the address at which an owner logs in. It is empty if the node does not know its own
// address, or if no browser could show that it is the owner.
func (p *Pages) Link(owner credentials.Owner) string {
	kind := owner.Identity.Kind()
	base := p.baseURL()
	if base == "" || owner.Identity == tool.Program || slices.Contains([]string{"peer", "plugin", "tenant"}, kind) {
		return ""
	}
	l := link{source: owner.Source, forUser: kind == "user", expires: time.Now().Add(linkLifetime).Unix()}
	l.tag = p.tag(l, owner.Identity)
	return base + startPath + "?" + l.query()
}

func (p *Pages) tag(l link, identity tool.Identity) string {
	mac := hmac.New(sha256.New, p.cfg.Key)
	fmt.Fprintf(mac, "login link %q %t %d %q", l.source, l.forUser, l.expires, identity)
	return base64.RawURLEncoding.EncodeToString(mac.Sum(nil))
}

func (p *Pages) isFor(l link, identity tool.Identity) bool {
	return hmac.Equal([]byte(l.tag), []byte(p.tag(l, identity)))
}

// query has one parameter, since JSON, shells and terminals each do something to an ampersand.
func (l link) query() string {
	source := base64.RawURLEncoding.EncodeToString([]byte(l.source))
	return fmt.Sprintf("link=%s.%t.%d.%s", source, l.forUser, l.expires, l.tag)
}

// parseLink reads the query of a link. Only [Pages.isFor] tells whether the node made it.
func parseLink(query string) (link, error) {
	params, _ := url.ParseQuery(query) // What is malformed is missing below.
	fields := strings.Split(params.Get("link"), ".")
	if len(fields) != 4 {
		return link{}, errBadLink
	}
	source, sourceErr := base64.RawURLEncoding.DecodeString(fields[0])
	forUser, kindErr := strconv.ParseBool(fields[1])
	expires, timeErr := strconv.ParseInt(fields[2], 10, 64)
	if errors.Join(sourceErr, kindErr, timeErr, tool.CheckName(string(source))) != nil {
		return link{}, errBadLink
	}
	if time.Now().Unix() > expires {
		return link{}, errExpiredLink
	}
	return link{source: string(source), forUser: forUser, expires: expires, tag: fields[3]}, nil
}

// baseURL returns the URL of the MCP endpoint, with no final slash, or "" if that is not known.
func (p *Pages) baseURL() string {
	public, reached := p.cfg.Gate.Endpoint(), p.endpoint.Load()
	base := cmp.Or(public, reached, p.listening.Load())
	switch {
	case base == nil || p.cfg.Tenant != "" && reached == nil:
		return ""
	case p.cfg.Tenant != "":
		// The public URL's path is that of the node's own endpoint.
		base = &url.URL{Scheme: base.Scheme, Host: base.Host, Path: reached.Path}
	}
	return strings.TrimSuffix(base.String(), "/")
}

// SetListening gives the endpoint's URL for the time before its first request.
func (p *Pages) SetListening(endpoint *url.URL) { p.listening.Store(endpoint) }

// learnEndpoint notes where a request has reached the node. It takes the socket's address and not the
// Host header, with which one client could send the others to a page of its own.
func (p *Pages) learnEndpoint(r *http.Request) {
	local, isTCP := r.Context().Value(http.LocalAddrContextKey).(*net.TCPAddr)
	requested, err := url.ParseRequestURI(r.RequestURI) // A router may have taken a prefix off r.URL.
	if !isTCP || err != nil {
		return
	}
	path, _, _ := strings.Cut(requested.Path, pagesFolder)
	endpoint := url.URL{Scheme: "http", Host: local.String(), Path: path}
	if r.TLS != nil {
		endpoint.Scheme = "https"
	}
	p.endpoint.Store(&endpoint)
}
