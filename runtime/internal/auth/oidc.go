package auth

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"path"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/coreos/go-oidc/v3/oidc"
	"golang.org/x/time/rate"

	"github.com/meshlite/meshlite/tool"
)

const (
	issuerTimeout = 10 * time.Second
	// discoveryRetry is how long a failed discovery is remembered.
	discoveryRetry          = time.Second
	maxIssuerResponse       = 1 << 20 // bytes
	issuerRequestsPerSecond = 1
	issuerRequestBurst      = 10

	// keyFetchErrorPrefix begins the library's error when it cannot fetch the issuer's keys.
	// That error wraps no cause, so only its text identifies it.
	keyFetchErrorPrefix = "failed to verify signature: fetching keys"
)

// An Issuer is an OpenID Connect provider whose JWTs are accepted.
type Issuer struct {
	URL string
	// Audience must be among a token's. Empty means the public URL.
	Audience string
	// GroupsClaim names the claim that lists a user's groups. Empty means "groups".
	GroupsClaim string
	// Scopes must all have been granted to a token.
	Scopes []string
	// ClientID and ClientSecret are those of the node as a client of the issuer, by which it signs browsers in.
	ClientID, ClientSecret string
	// Proxy chooses the proxy on the way to the issuer. Nil means none.
	Proxy func(*http.Request) (*url.URL, error)
}

var errMissingScope = errors.New("the token lacks a scope")

// A jwtVerifier checks an issuer's JWTs. It first contacts the issuer when it needs to,
// so a node starts, and accepts its own tokens, while the issuer is down.
type jwtVerifier struct {
	Issuer
	client *http.Client
	// signInClient has a rate of its own, so that sign-ins cannot keep the keys from being fetched.
	signInClient *http.Client
	validity     *validity   // of every token of this issuer
	hasKeys      atomic.Bool // a token has been verified, so the issuer's keys have been fetched

	mu           sync.Mutex
	discovered   *oidc.IDTokenVerifier // nil until discovery has worked
	provider     *oidc.Provider        // likewise
	discoveryErr error
	failedAt     time.Time
}

func newJWTVerifier(issuer Issuer, public *url.URL) (*jwtVerifier, error) {
	if !isSecureURL(issuer.URL) {
		return nil, errors.New("auth.oidc.issuer must be an https URL, or an http URL on this machine")
	}
	if issuer.Audience == "" {
		if public == nil {
			return nil, errors.New("auth.oidc needs an audience or a publicURL, or it would accept tokens that are meant for other services")
		}
		issuer.Audience = public.String()
	}
	issuer.GroupsClaim = cmp.Or(issuer.GroupsClaim, "groups")
	transport := &issuerTransport{
		next:    &http.Transport{Proxy: issuer.Proxy, DisableKeepAlives: true},
		limiter: rate.NewLimiter(issuerRequestsPerSecond, issuerRequestBurst),
	}
	client := &http.Client{Timeout: issuerTimeout, Transport: transport}
	signIns := &issuerTransport{next: transport.next, limiter: rate.NewLimiter(signInsPerSecond, signInBurst)}
	signInClient := &http.Client{Timeout: issuerTimeout, Transport: signIns}
	return &jwtVerifier{Issuer: issuer, client: client, signInClient: signInClient, validity: newValidity()}, nil
}

// isSecureURL reports whether text is an HTTPS URL, or an HTTP URL on this machine.
func isSecureURL(text string) bool {
	parsed, err := url.Parse(text)
	if err != nil || parsed.Host == "" {
		return false
	}
	if parsed.Scheme == "http" {
		return isLoopback(parsed.Hostname())
	}
	return parsed.Scheme == "https"
}

// hasSameSettings reports whether both verifiers accept the same tokens, and read them alike.
func (v *jwtVerifier) hasSameSettings(other *jwtVerifier) bool {
	return v.URL == other.URL &&
		v.Audience == other.Audience &&
		v.GroupsClaim == other.GroupsClaim &&
		slices.Equal(v.Scopes, other.Scopes)
}

// discover returns the library's verifier, for which it reads the issuer's discovery document once.
func (v *jwtVerifier) discover() (*oidc.IDTokenVerifier, error) {
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.discovered != nil {
		return v.discovered, nil
	}
	if time.Since(v.failedAt) < discoveryRetry {
		return nil, v.discoveryErr
	}
	provider, err := oidc.NewProvider(oidc.ClientContext(v.validity.ctx, v.client), v.URL)
	if err != nil {
		v.failedAt = time.Now()
		v.discoveryErr = v.unreachableError(err)
		return nil, v.discoveryErr
	}
	v.provider = provider
	v.discovered = provider.Verifier(&oidc.Config{SkipClientIDCheck: true}) // isForAudience checks that.
	return v.discovered, nil
}

func (v *jwtVerifier) unreachableError(cause error) error {
	return tool.Errorf(tool.Unavailable, tool.NotRun, "cannot reach the issuer %s: %.300s", v.URL, cause)
}

// verify returns the user that a JWT stands for.
func (v *jwtVerifier) verify(ctx context.Context, jwt string) (Principal, error) {
	discovered, err := v.discover()
	if err != nil {
		return Principal{}, err
	}
	token, err := discovered.Verify(ctx, jwt)
	hadKeys := v.hasKeys.Load()
	switch {
	case err != nil && !hadKeys && strings.HasPrefix(err.Error(), keyFetchErrorPrefix):
		// Once there are keys, a failed fetch only means that the token matched none of them.
		return Principal{}, v.unreachableError(err)
	case err != nil:
		return Principal{}, fmt.Errorf("the token is not valid: %.300s", err.Error())
	case !hadKeys:
		v.hasKeys.Store(true)
	}

	var claims map[string]json.RawMessage
	err = token.Claims(&claims)
	if err != nil || token.Subject == "" {
		return Principal{}, errors.New("the token has no subject")
	}
	if !v.isForAudience(token.Audience, claims) {
		return Principal{}, fmt.Errorf("the token is not valid: expected audience %q, got %.200q", v.Audience, strings.Join(token.Audience, " "))
	}
	granted := grantedScopes(claims)
	for _, scope := range v.Scopes {
		if !slices.Contains(granted, scope) && !v.hasShortScope(claims, scope) {
			return Principal{}, fmt.Errorf("%w: %s", errMissingScope, scope)
		}
	}
	return Principal{
		Identity: tool.Identity("user:" + token.Subject),
		Groups:   claimStrings(findClaim(claims, v.GroupsClaim)),
		Valid:    v.validity.ctx,
		Expires:  token.Expiry,
	}, nil
}

// isForAudience reports whether a token is meant for this node. Cognito's access tokens have no
// audience unless their client asked for a resource, so the id of that client stands for one.
func (v *jwtVerifier) isForAudience(audiences []string, claims map[string]json.RawMessage) bool {
	if len(audiences) == 0 && slices.Contains(claimStrings(claims["token_use"]), "access") {
		audiences = claimStrings(claims["client_id"])
	}
	return slices.Contains(audiences, v.Audience)
}

// hasShortScope reports whether a token has a scope in Entra's form. Its clients ask for
// "api://APP/read", and its tokens have APP as their audience and only "read" in the string "scp".
func (v *jwtVerifier) hasShortScope(claims map[string]json.RawMessage, scope string) bool {
	api, name := path.Split(scope)
	if api != v.Audience+"/" && !strings.Contains(strings.TrimRight(api, "/"), "://") {
		return false
	}
	var granted string
	err := json.Unmarshal(claims["scp"], &granted)
	return err == nil && slices.Contains(strings.Fields(granted), name)
}

// grantedScopes returns a token's scopes. Issuers put them in "scope" or in "scp", as a list or
// separated by spaces.
func grantedScopes(claims map[string]json.RawMessage) []string {
	values := append(claimStrings(claims["scope"]), claimStrings(claims["scp"])...)
	return strings.Fields(strings.Join(values, " "))
}

// findClaim finds a claim by its name, or else by a path such as "realm_access.roles".
func findClaim(claims map[string]json.RawMessage, name string) json.RawMessage {
	if value, ok := claims[name]; ok {
		return value
	}
	first, rest, nested := strings.Cut(name, ".")
	if !nested {
		return nil
	}
	var inner map[string]json.RawMessage
	if err := json.Unmarshal(claims[first], &inner); err != nil {
		return nil
	}
	return findClaim(inner, rest)
}

// claimStrings reads a claim that is a string or a list of them.
func claimStrings(value json.RawMessage) []string {
	var many []string
	if err := json.Unmarshal(value, &many); err == nil {
		return many
	}
	var one string
	if err := json.Unmarshal(value, &one); err == nil {
		return []string{one}
	}
	return nil
}

// An issuerTransport bounds what is read from the issuer, and how often: the library
// fetches the keys again for every token that they do not verify.
type issuerTransport struct {
	next    http.RoundTripper
	limiter *rate.Limiter
}

func (t *issuerTransport) RoundTrip(r *http.Request) (*http.Response, error) {
	if !t.limiter.Allow() {
		return nil, errors.New("the issuer's keys were read a moment ago")
	}
	response, err := t.next.RoundTrip(r)
	if err == nil {
		response.Body = http.MaxBytesReader(nil, response.Body, maxIssuerResponse)
	}
	return response, err
}
