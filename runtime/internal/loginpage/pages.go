// Package loginpage serves the pages on which a caller logs in to a server as itself.
//
// A link may be forwarded, so having one proves nothing. Whoever opens it must show that they are
// the identity that it was made for: with that identity's token, or by signing in at the node's
// issuer. Only then is the browser given a cookie, and sent to the server's authorization server.
// The login is kept only if it comes back with that cookie. Start reading at [Pages.Serve].
package loginpage

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/oauth2"

	"github.com/meshlite/meshlite/runtime/internal/auth"
	"github.com/meshlite/meshlite/runtime/internal/credentials"
	"github.com/meshlite/meshlite/runtime/internal/upstream/oauth"
	"github.com/meshlite/meshlite/tool"
)

// The pages are beneath the node's MCP endpoint.
const (
	pagesFolder = "/login/"
	startPath   = pagesFolder + "start"
	// identityPath is where the node's issuer sends the browser, and callbackPath where a server's does.
	identityPath = pagesFolder + "identity"
	callbackPath = pagesFolder + "callback"
)

const (
	// maxForm bounds the form that holds a token, in bytes, and formTimeout the time to send it.
	maxForm     = 64 << 10
	formTimeout = 10 * time.Second
	// stepTimeout bounds all that one page asks of the store and of authorization servers.
	stepTimeout = time.Minute
)

// Config is what the pages are made of.
type Config struct {
	Gate *auth.Gate
	// Admit is the gate's, and also records a refusal.
	Admit func(*http.Request) (auth.Principal, *auth.Refusal)
	// Tenant is the one whose endpoint the pages are beneath, or empty.
	Tenant string
	// Key signs the links. Replicas share it.
	Key []byte
	// Start begins an owner's login, and returns the URL of the authorization server's page.
	Start func(ctx context.Context, owner credentials.Owner, options oauth.LoginOptions) (string, error)
	// Finish ends the login whose state is in the query, and returns whose it is.
	Finish func(ctx context.Context, query url.Values, browser string) (credentials.Owner, error)
	// Refused is told of each identity that opens a link which is not its own.
	Refused func(credentials.Owner)
}

// Pages are a node's login pages. They are safe for concurrent use.
type Pages struct {
	cfg         Config
	crossOrigin http.CrossOriginProtection
	// endpoint is where the node was first reached, and listening where its program says that it
	// can be. Either may be nil.
	endpoint, listening atomic.Pointer[url.URL]
}

// New returns the pages.
func New(cfg Config) *Pages { return &Pages{cfg: cfg} }

// pageOf returns the path of the page that a request is for, or "".
func pageOf(r *http.Request) string {
	for _, page := range [...]string{startPath, identityPath, callbackPath} {
		if strings.HasSuffix(r.URL.Path, page) {
			return page
		}
	}
	return ""
}

// Serve is given each request to the node's endpoint, and reports whether that was for a page.
func (p *Pages) Serve(w http.ResponseWriter, r *http.Request) bool {
	if p.endpoint.Load() == nil {
		p.learnEndpoint(r)
	}
	page := pageOf(r)
	if page == "" {
		return false
	}
	setHeaders(w)
	ctx, cancel := context.WithTimeout(r.Context(), stepTimeout)
	defer cancel()
	r = r.WithContext(ctx)
	var err error
	switch {
	case page == startPath && (r.Method == http.MethodGet || r.Method == http.MethodPost):
		err = p.serveStart(w, r)
	case r.Method != http.MethodGet:
		w.Header().Set("Allow", http.MethodGet)
		showError(w, http.StatusMethodNotAllowed, "this page is for a browser")
	case page == identityPath:
		err = p.serveIdentity(w, r)
	default:
		err = p.serveCallback(w, r)
	}
	if err != nil {
		showFailure(w, err)
	}
	return true
}

// serveStart finds out who has opened a link.
func (p *Pages) serveStart(w http.ResponseWriter, r *http.Request) error {
	l, err := parseLink(r.URL.RawQuery)
	if err != nil {
		return err
	}
	// Another site could otherwise post its author's token, and get the login of whoever is at the browser.
	if err := p.crossOrigin.Check(r); err != nil {
		return tool.Errorf(tool.Denied, tool.NotRun, "the form was sent from another site")
	}
	who, refusal := p.admit(w, r)
	switch {
	case refusal == nil:
		return p.startLogin(w, r, l, who.Identity)
	case refusal.Status != http.StatusUnauthorized:
		showError(w, refusal.Status, refusal.Message)
	case r.Method == http.MethodPost:
		showForm(w, l.source, refusal.Message)
	case l.forUser && p.cfg.Gate.CanSignIn():
		return p.startSignIn(w, r, l)
	default:
		showForm(w, l.source, "")
	}
	return nil
}

func (p *Pages) admit(w http.ResponseWriter, r *http.Request) (auth.Principal, *auth.Refusal) {
	if r.Method != http.MethodPost {
		return p.cfg.Admit(r)
	}
	control := http.NewResponseController(w)
	_ = control.SetReadDeadline(time.Now().Add(formTimeout)) // Without deadlines, the server's own limits apply.
	r.Body = http.MaxBytesReader(w, r.Body, maxForm)
	err := r.ParseForm()
	if err != nil {
		return auth.Principal{}, &auth.Refusal{Status: http.StatusBadRequest, Message: "the form is malformed, too large or too slow"}
	}
	_ = control.SetReadDeadline(time.Time{})
	withToken := r.Clone(r.Context())
	withToken.Header.Set("Authorization", "Bearer "+strings.TrimSpace(r.PostForm.Get("token")))
	return p.cfg.Admit(withToken)
}

// startSignIn sends the browser to the node's issuer. The browser's cookie holds all that is needed afterwards.
func (p *Pages) startSignIn(w http.ResponseWriter, r *http.Request, l link) error {
	signIn := auth.SignIn{RedirectURL: p.baseURL() + identityPath, State: rand.Text(), Verifier: oauth2.GenerateVerifier()}
	address, err := p.cfg.Gate.SignInURL(signIn)
	if err != nil {
		return err
	}
	http.SetCookie(w, p.newCookie(signIn.State, signIn.Verifier+":"+l.query()))
	http.Redirect(w, r, address, http.StatusSeeOther)
	return nil
}

// serveIdentity takes the browser back from the node's issuer.
func (p *Pages) serveIdentity(w http.ResponseWriter, r *http.Request) error {
	query := r.URL.Query()
	state := query.Get("state")
	verifier, linkQuery, found := strings.Cut(p.takeCookie(w, r, state), ":")
	if !found {
		return tool.Errorf(tool.Denied, tool.NotRun, "this sign-in was begun in another browser, or has expired")
	}
	if query.Has("error") {
		return tool.Errorf(tool.Denied, tool.NotRun, "the issuer said %.40q", query.Get("error"))
	}
	l, err := parseLink(linkQuery)
	if err != nil {
		return err
	}
	signIn := auth.SignIn{RedirectURL: p.baseURL() + identityPath, State: state, Verifier: verifier}
	identity, err := p.cfg.Gate.FinishSignIn(r.Context(), signIn, query.Get("code"))
	if err != nil {
		return err
	}
	return p.startLogin(w, r, l, identity)
}

// startLogin sends the browser to the server's authorization server, if the link is the identity's own.
func (p *Pages) startLogin(w http.ResponseWriter, r *http.Request, l link, identity tool.Identity) error {
	owner := credentials.Owner{Tenant: p.cfg.Tenant, Source: l.source, Identity: identity}
	if !p.isFor(l, identity) {
		p.cfg.Refused(owner)
		return tool.Errorf(tool.Denied, tool.NotRun, "you are %s, and this link was made for someone else; call the tool yourself to get your own", identity)
	}
	secret := rand.Text()
	address, err := p.cfg.Start(r.Context(), owner, oauth.LoginOptions{RedirectURL: p.baseURL() + callbackPath, Browser: digest(secret)})
	if err != nil {
		return err
	}
	parsed, err := url.Parse(address)
	if err != nil {
		return errors.New("the server's login page is not at a web address")
	}
	http.SetCookie(w, p.newCookie(parsed.Query().Get("state"), secret))
	http.Redirect(w, r, address, http.StatusSeeOther)
	return nil
}

// serveCallback takes the browser back from the server's authorization server.
func (p *Pages) serveCallback(w http.ResponseWriter, r *http.Request) error {
	query := r.URL.Query()
	owner, err := p.cfg.Finish(r.Context(), query, digest(p.takeCookie(w, r, query.Get("state"))))
	if err != nil {
		return err
	}
	show(w, http.StatusOK, content{Title: "Logged in", Text: fmt.Sprintf("%s is logged in to %s. You can close this tab.", owner.Identity, owner.Source)})
	return nil
}

func digest(text string) string { return fmt.Sprintf("%.16x", sha256.Sum256([]byte(text))) }

// newCookie returns the cookie for the visit that has a state, so that one browser can have several under way.
func (p *Pages) newCookie(state, value string) *http.Cookie {
	cookie := &http.Cookie{
		Name:     "meshlite-login-" + digest(state),
		Value:    value,
		Path:     "/",
		MaxAge:   int(oauth.LoginTimeout.Seconds()),
		HttpOnly: true,
		SameSite: http.SameSiteLaxMode,
	}
	if strings.HasPrefix(p.baseURL(), "https:") {
		cookie.Name = "__Host-" + cookie.Name // No other host of the domain can set such a cookie.
		cookie.Secure = true
	}
	return cookie
}

// takeCookie returns the value of a visit's cookie, or "", and has the browser forget it.
func (p *Pages) takeCookie(w http.ResponseWriter, r *http.Request, state string) string {
	removal := p.newCookie(state, "")
	cookie, err := r.Cookie(removal.Name)
	if err != nil {
		return ""
	}
	removal.MaxAge = -1
	http.SetCookie(w, removal)
	return cookie.Value
}
