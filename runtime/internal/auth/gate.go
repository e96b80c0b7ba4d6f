// Package auth decides whom an HTTP request comes from, and refuses it if that is unknown.
// What the identity may then use is for the access rules to say. Start reading at [Gate.Admit].
//
// A node is open, and admits requests from its own machine without credentials, until it has
// a token, an issuer, a public URL or an Authenticate function.
package auth

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/url"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/meshlite/meshlite/store"
	"github.com/meshlite/meshlite/tool"
)

// Config says how callers prove who they are.
type Config struct {
	// PublicURL is where clients reach the node, if that is through a reverse proxy.
	PublicURL string
	// Tokens are accepted beside those in the store.
	Tokens map[string]Hashed
	// Issuer, if it is not nil, signs the JWTs that are accepted.
	Issuer *Issuer
	// Authenticate, if it is not nil, identifies the requests that have no valid token or JWT.
	Authenticate func(*http.Request) (Principal, error)
	// Closed requires credentials even while there is no way to have any.
	Closed bool
}

// A Principal is whom a request's credential stands for.
type Principal struct {
	Identity tool.Identity
	Groups   []string
	// Valid ends when the credential is withdrawn. Nil means never.
	Valid context.Context
	// Expires is when the credential runs out. Zero means never.
	Expires time.Time
	// Token tells one of the node's own tokens from another of the same name, and is no secret.
	// It is empty for any other credential.
	Token string
}

// Grants is told what each token may use, and which groups it is in.
type Grants interface {
	Grant(identity tool.Identity, patterns []string)
	SetGroups(identity tool.Identity, groups []string)
	Revoke(identity tool.Identity)
}

// A Gate authenticates HTTP requests, and manages the node's tokens. It is safe for concurrent use.
type Gate struct {
	store  store.Store
	grants Grants
	log    *slog.Logger

	// Requests read these two without the lock, which orders their writers.
	policy atomic.Pointer[policy]
	tokens atomic.Pointer[tokenSet] // nil until the store has been read

	mu sync.Mutex
	// anonymous is the validity of callers without credentials. It is nil unless the node is open.
	anonymous *validity
}

// A policy is a Config that has been checked.
type policy struct {
	Config
	publicURL *url.URL     // nil without a PublicURL
	verifier  *jwtVerifier // nil without an Issuer
}

// A validity is a context that ends when a credential is withdrawn, which stops the calls and
// streams that were admitted with it.
type validity struct {
	ctx    context.Context
	cancel context.CancelCauseFunc
}

func newValidity() *validity {
	ctx, cancel := context.WithCancelCause(context.Background())
	return &validity{ctx: ctx, cancel: cancel}
}

func (v *validity) end(reason string) { v.cancel(tool.Errorf(tool.Denied, tool.Unknown, "%s", reason)) }

// New returns a gate that admits nobody until [Gate.Run] or [Gate.Load] has read the store.
func New(cfg Config, shared store.Store, grants Grants, log *slog.Logger) (*Gate, error) {
	p, err := newPolicy(cfg)
	if err != nil {
		return nil, err
	}
	g := &Gate{store: shared, grants: grants, log: log}
	g.policy.Store(p)
	return g, nil
}

// Check returns an error unless New and Configure would take cfg.
func (cfg Config) Check() error {
	_, err := newPolicy(cfg)
	return err
}

func newPolicy(cfg Config) (*policy, error) {
	p := &policy{Config: cfg}
	var err error
	if cfg.PublicURL != "" {
		p.publicURL, err = parsePublicURL(cfg.PublicURL)
		if err != nil {
			return nil, err
		}
	}
	if cfg.Issuer != nil {
		p.verifier, err = newJWTVerifier(*cfg.Issuer, p.publicURL)
		if err != nil {
			return nil, err
		}
	}
	return p, checkHashes(cfg.Tokens)
}

// Configure replaces the configuration. Callers whose credential it no longer
// accepts are stopped at once, even while the store cannot be reached.
func (g *Gate) Configure(ctx context.Context, cfg Config) error {
	next, err := newPolicy(cfg)
	if err != nil {
		return err
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	if old := g.policy.Load().verifier; old != nil {
		if next.verifier != nil && old.hasSameSettings(next.verifier) {
			next.verifier = old
		} else {
			old.validity.end("the node no longer accepts tokens of this issuer")
		}
	}
	g.policy.Store(next)
	if tokens := g.tokens.Load(); tokens != nil {
		g.installLocked(tokens.stored, tokens.everHadToken)
	}
	if err := g.loadLocked(ctx); err != nil {
		g.log.Warn("cannot read the tokens in the store", "error", err)
	}
	return nil
}

// PublicURL returns that of the configuration in force.
func (g *Gate) PublicURL() string { return g.policy.Load().PublicURL }

// Required reports whether requests need credentials. That is assumed until the store has been read.
func (g *Gate) Required() bool {
	tokens := g.tokens.Load()
	return tokens == nil || !tokens.isOpen()
}

// A Refusal is the answer to a request that is not admitted.
type Refusal struct {
	Status  int
	Message string
	// Challenge is the WWW-Authenticate header, or empty.
	Challenge string
	// BadToken says that the request brought a credential, and that it is not accepted.
	// Identity is then set if it is one of the node's own tokens, which has expired.
	BadToken bool
	Identity tool.Identity
}

func forbidden(format string, args ...any) *Refusal {
	return &Refusal{Status: http.StatusForbidden, Message: fmt.Sprintf(format, args...)}
}

// Admit returns whom a request comes from, or else how to refuse it.
func (g *Gate) Admit(r *http.Request) (Principal, *Refusal) {
	p := g.policy.Load()
	tokens := g.tokens.Load()
	if tokens == nil {
		return Principal{}, &Refusal{
			Status:  http.StatusServiceUnavailable,
			Message: "the node has not been able to read its tokens from the store yet",
		}
	}
	if refusal := p.checkHostAndOrigin(r, tokens.isOpen()); refusal != nil {
		return Principal{}, refusal
	}
	if tokens.isOpen() {
		return Principal{Identity: tool.Local, Valid: tokens.anonymous}, checkFromThisMachine(r)
	}
	who, err := p.identify(r, tokens)
	if err != nil {
		refusal := p.refusalFor(r, err)
		authorization := r.Header.Get("Authorization")
		refusal.BadToken = authorization != "" && refusal.Status != http.StatusServiceUnavailable
		if token := tokens.find(bearerToken(authorization)); token != nil {
			refusal.Identity = token.identity
		}
		return Principal{}, refusal
	}
	return who, nil
}

var (
	errNoCredential = errors.New("this node needs credentials: send a token in the header \"Authorization: Bearer TOKEN\"")
	errUnknownToken = errors.New("the token is unknown, or has been revoked")
	errExpired      = errors.New("the token has expired")
)

// identify tries the node's own tokens, then the issuer's, then the embedder's check.
func (p *policy) identify(r *http.Request, tokens *tokenSet) (who Principal, err error) {
	secret := bearerToken(r.Header.Get("Authorization"))
	token := tokens.find(secret)
	switch {
	case secret == "":
		err = errNoCredential
	case token != nil:
		who = token.principal()
	case p.verifier != nil && looksLikeJWT(secret):
		who, err = p.verifier.verify(r.Context(), secret)
	default:
		err = errUnknownToken
	}
	if err != nil && p.Authenticate != nil {
		who, err = p.Authenticate(r)
		if err == nil && who.Identity == "" {
			err = errNoCredential
		}
	}
	switch {
	case err != nil:
		return Principal{}, err
	case !who.Expires.IsZero() && !time.Now().Before(who.Expires):
		return Principal{}, errExpired
	case who.Valid != nil && who.Valid.Err() != nil:
		return Principal{}, errUnknownToken
	}
	return who, nil
}

func looksLikeJWT(secret string) bool { return strings.Count(secret, ".") == 2 }

// bearerToken returns the token in an Authorization header, or "" if it has another scheme.
func bearerToken(authorization string) string {
	scheme, secret, _ := strings.Cut(authorization, " ")
	if !strings.EqualFold(scheme, "Bearer") {
		return ""
	}
	return strings.TrimSpace(secret)
}

// refusalFor returns the answer to a failed authentication, as RFC 6750 describes it.
func (p *policy) refusalFor(r *http.Request, err error) *Refusal {
	if tool.CodeOf(err) == tool.Unavailable {
		return &Refusal{Status: http.StatusServiceUnavailable, Message: err.Error()}
	}
	refusal := &Refusal{Status: http.StatusUnauthorized, Message: err.Error(), Challenge: `Bearer realm="meshlite"`}
	switch {
	case errors.Is(err, errMissingScope):
		refusal.Status = http.StatusForbidden
		refusal.Challenge += `, error="insufficient_scope"`
	case r.Header.Get("Authorization") != "":
		refusal.Challenge += `, error="invalid_token"`
	}
	if p.verifier != nil {
		refusal.Challenge += fmt.Sprintf(", resource_metadata=%q", metadataURL(p.resourceURL(r)))
		if scopes := p.verifier.Scopes; len(scopes) > 0 {
			refusal.Challenge += fmt.Sprintf(", scope=%q", strings.Join(scopes, " "))
		}
	}
	return refusal
}
