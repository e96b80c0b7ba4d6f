package runtime

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"time"

	"github.com/meshlite/meshlite/internal/redact"
	"github.com/meshlite/meshlite/runtime/internal/access"
	"github.com/meshlite/meshlite/runtime/internal/auth"
	"github.com/meshlite/meshlite/tool"
)

// OAuthMetadataPath is "/.well-known/oauth-protected-resource", where OAuth clients look to
// learn which issuer gives tokens for a node.
const OAuthMetadataPath = auth.MetadataPath

// Auth says how HTTP clients prove who they are. With the zero value, and until a token
// is created, the node serves direct requests from its own machine as [tool.Local].
type Auth struct {
	// Tokens are bearer tokens by name, beside those of [Node.CreateToken].
	Tokens map[string]TokenHash `json:"tokens,omitempty"`

	// OIDC accepts an issuer's JWTs, as "user:SUBJECT". The zero value accepts none.
	OIDC OIDC `json:"oidc,omitzero"`

	// Authenticate decides on the requests that bring no such token. An error refuses the
	// request with its text: as 503 if it is a [tool.Unavailable], and otherwise as 401.
	// Nil refuses them all.
	Authenticate func(*http.Request) (Principal, error) `json:"-"`
}

// A TokenHash stands for a bearer token in a configuration.
type TokenHash struct {
	// SHA256 is the hash of the token's text, in hexadecimal.
	SHA256 string `json:"sha256"`
	// Allow has patterns of the addresses that the token may use, beyond what rules allow it.
	Allow []string `json:"allow,omitempty"`
	// Groups are matched by "group:NAME" in access rules.
	Groups []string `json:"groups,omitempty"`
}

// OIDC names an OpenID Connect issuer.
type OIDC struct {
	// Issuer is its https URL, exactly as its tokens have it.
	Issuer string `json:"issuer,omitempty"`
	// Audience must be among a token's. Empty means the endpoint's public URL.
	Audience string `json:"audience,omitempty"`
	// GroupsClaim is the claim, or a path such as "realm_access.roles", that lists a
	// user's groups. Empty means "groups".
	GroupsClaim string `json:"groupsClaim,omitempty"`
	// Scopes must all have been granted to a token. Empty requires none.
	Scopes []string `json:"scopes,omitempty"`
	// ClientID and ClientSecret are those of a client of the issuer, by which the node finds out who has
	// opened a link to a login. With no ID, a user must enter an access token there.
	ClientID     string `json:"clientId,omitempty"`
	ClientSecret string `json:"clientSecret,omitempty"`
}

// A Principal is whom an HTTP request comes from.
type Principal struct {
	// Identity is what access rules match, such as "user:ann". It must not be empty.
	Identity tool.Identity
	// Groups are matched by "group:NAME" in access rules.
	Groups []string
	// Valid stops the principal's calls, streams and MCP sessions when it ends, so it
	// must outlive the request. Nil never does.
	Valid context.Context
	// Expires ends the streams on which the principal listens for changes. Zero never does.
	Expires time.Time
}

func (c Config) checkAuth() error {
	var errs []error
	for name, token := range sorted(c.Auth.Tokens) {
		errs = append(errs, underKey("auth.tokens."+name, access.CheckPatterns(token.Allow)))
	}
	errs = append(errs, c.gateConfig().Check())
	return errors.Join(errs...)
}

func (c Config) gateConfig() auth.Config {
	gate := auth.Config{PublicURL: c.PublicURL, Tokens: map[string]auth.Hashed{}}
	for name, token := range c.Auth.Tokens {
		gate.Tokens[name] = auth.Hashed{SHA256: token.SHA256, Allow: token.Allow, Groups: token.Groups}
	}
	o := c.Auth.OIDC
	if o.Issuer != "" || o.Audience != "" || o.GroupsClaim != "" || len(o.Scopes) > 0 || o.ClientID != "" {
		gate.Issuer = &auth.Issuer{
			URL:          o.Issuer,
			Audience:     o.Audience,
			GroupsClaim:  o.GroupsClaim,
			Scopes:       o.Scopes,
			ClientID:     o.ClientID,
			ClientSecret: o.ClientSecret,
			Proxy:        c.Proxy,
		}
	}
	if authenticate := c.Auth.Authenticate; authenticate != nil {
		gate.Authenticate = func(r *http.Request) (auth.Principal, error) {
			principal, err := authenticate(r)
			return auth.Principal{
				Identity: principal.Identity,
				Groups:   principal.Groups,
				Valid:    principal.Valid,
				Expires:  principal.Expires,
			}, err
		}
	}
	return gate
}

// reloadedGateConfig takes the settings from cfg, and the functions from those that New got.
func (n *Node) reloadedGateConfig(cfg Config) auth.Config {
	cfg.Auth.Authenticate = n.cfg.Auth.Authenticate
	cfg.Proxy = n.cfg.Proxy
	return cfg.gateConfig()
}

func (n *Node) startAuth() (err error) {
	cfg := n.cfg.gateConfig()
	cfg.Closed = n.tenant != nil
	n.front.gate, err = auth.New(cfg, n.shared, n.rules, n.log)
	if err != nil {
		return err
	}
	// If this fails, Run reports it and tries again. Until then nobody is admitted.
	_ = n.front.gate.Load(n.ctx)
	n.background.Go(func() { n.front.gate.Run(n.ctx) })
	return nil
}

// CheckListen returns an error if address, a host and port, can be reached from other
// machines while the node needs no credentials.
func (n *Node) CheckListen(address string) error { return n.front.gate.CheckListen(address) }

// TokenOptions describe a new token.
type TokenOptions struct {
	// Allow has patterns of the addresses that the token may use, beyond what rules allow it.
	Allow []string `json:"allow,omitempty"`
	// Groups are matched by "group:NAME" in access rules.
	Groups []string `json:"groups,omitempty"`
	// Lifetime is how long it is accepted. Zero means until it is revoked.
	Lifetime time.Duration `json:"lifetime,omitempty"`
}

// CreateToken returns a new bearer token for the identity "token:NAME", and stores only its
// hash. From then on the node's HTTP endpoint needs credentials, even if the token is revoked.
func (n *Node) CreateToken(ctx context.Context, name string, options TokenOptions) (string, error) {
	if err := access.CheckPatterns(options.Allow); err != nil {
		return "", fmt.Errorf("token %q: %w", name, err)
	}
	secret, err := n.front.gate.Create(ctx, name, options.Allow, options.Lifetime, options.Groups...)
	if err == nil {
		n.recordEventDurably(ctx, Event{Kind: eventTokenCreated, Subject: name, Caller: tool.Program, Detail: options.describe()})
	}
	return secret, err
}

func (o TokenOptions) describe() string {
	lifetime := ""
	if o.Lifetime > 0 {
		lifetime = o.Lifetime.String()
	}
	return describeParts("allow", strings.Join(o.Allow, " "), "groups", strings.Join(o.Groups, " "), "lifetime", lifetime)
}

// recordTokenChanges records the tokens that a reload adds to the configuration, or takes from it.
func (n *Node) recordTokenChanges(before, after map[string]TokenHash) {
	for name, token := range sorted(before) {
		if after[name].SHA256 != token.SHA256 {
			n.recordEvent(Event{Kind: eventTokenRevoked, Subject: name, Caller: tool.Program, Detail: "in the configuration"})
		}
	}
	for name, token := range sorted(after) {
		if before[name].SHA256 != token.SHA256 {
			detail := "in the configuration; " + TokenOptions{Allow: token.Allow, Groups: token.Groups}.describe()
			n.recordEvent(Event{Kind: eventTokenCreated, Subject: name, Caller: tool.Program, Detail: strings.TrimSuffix(detail, "; ")})
		}
	}
}

// admit is the gate's Admit, which also records the tokens that it refuses.
func (n *Node) admit(r *http.Request) (auth.Principal, *auth.Refusal) {
	principal, refusal := n.front.gate.Admit(r)
	if refusal != nil && refusal.BadToken {
		// An issuer's library or the program's own check may have quoted the token.
		reason := redact.New(redact.Words(r.Header.Get("Authorization"))).Excerpt(refusal.Message, maxErrorBytes)
		_, name, _ := strings.Cut(string(refusal.Identity), ":")
		n.recordEvent(Event{Kind: eventTokenRefused, Subject: name, Caller: refusal.Identity, Detail: "from " + r.RemoteAddr + ": " + reason})
	}
	return principal, refusal
}

// NeedsCredentials reports whether the node's HTTP endpoint refuses clients that bring none.
func (n *Node) NeedsCredentials() bool { return n.front.gate.Required() }

// A Token describes a bearer token, without giving it away.
type Token struct {
	Name   string   `json:"name"`
	Allow  []string `json:"allow,omitempty"`
	Groups []string `json:"groups,omitempty"`
	// Created is zero for a configured token, and Expires for one that does not.
	Created time.Time `json:"created,omitzero"`
	Expires time.Time `json:"expires,omitzero"`
	// Configured says that it is in Auth.Tokens rather than the store.
	Configured bool `json:"configured,omitempty"`
}

// Tokens lists the node's tokens by name.
func (n *Node) Tokens(ctx context.Context) ([]Token, error) {
	known, err := n.front.gate.Tokens(ctx)
	tokens := make([]Token, len(known))
	for i, token := range known {
		tokens[i] = Token(token)
	}
	return tokens, err
}

// RevokeToken deletes a stored token, and stops its calls, streams and MCP sessions: at
// once on this node, and on replicas as soon as the store tells them. Its tasks and its
// calls with an idempotency key run to their end.
func (n *Node) RevokeToken(ctx context.Context, name string) error {
	err := n.front.gate.Revoke(ctx, name)
	if err == nil {
		n.recordEventDurably(ctx, Event{Kind: eventTokenRevoked, Subject: name, Caller: tool.Program})
	}
	return err
}
