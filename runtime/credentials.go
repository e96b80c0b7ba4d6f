package runtime

import (
	"context"
	"net/url"
	"slices"

	"github.com/meshlite/meshlite/runtime/internal/credentials"
	"github.com/meshlite/meshlite/runtime/internal/loginpage"
	"github.com/meshlite/meshlite/runtime/internal/upstream/oauth"
	"github.com/meshlite/meshlite/tool"
)

// Credentials are one identity's secrets and login for a server whose [Server.Credentials] is "caller".
// A change takes effect on every replica before the identity's next call, and ends its running ones.
//
// Nothing here checks who is acting: the program vouches that it acts for the identity.
type Credentials struct {
	node  *Node
	owner credentials.Owner
}

// Credentials returns an identity's credentials for a source, whether or not it has any.
func (n *Node) Credentials(source string, identity tool.Identity) Credentials {
	return Credentials{node: n, owner: credentials.Owner{Source: source, Identity: identity}}
}

// Credentials returns the credentials of one of the tenant's identities, for a source that is shared with it.
func (t *Tenant) Credentials(source string, identity tool.Identity) Credentials {
	return Credentials{node: t.host, owner: credentials.Owner{Tenant: t.name, Source: source, Identity: identity}}
}

// A CallerSecret describes one of an identity's secrets, without giving it away.
type CallerSecret struct {
	Name string `json:"name"`
	// Used says that the source's description refers to it.
	Used bool `json:"used"`
}

func (n *Node) credentialKeeper() credentials.Keeper { return credentials.Keeper{Store: n.shared} }

// source returns the server that the credentials are for.
func (c Credentials) source(ctx context.Context) (*perCallerServer, error) {
	if err := c.owner.Check(); err != nil {
		return nil, err
	}
	name := c.owner.Source
	if c.owner.Tenant != "" {
		tenant := &Tenant{host: c.node, name: c.owner.Tenant}
		isShared, err := inTenant(ctx, tenant, func(n *Node) (bool, error) { return n.dispatch.HasCallerLists(name), nil })
		if err != nil {
			return nil, err
		}
		if !isShared {
			return nil, tool.Errorf(tool.NotFound, tool.NotRun, "the tenant has no source named %q that takes its callers' credentials", name)
		}
	}
	local, exists := c.node.dispatch.Serving(name)
	if source, ok := local.Callers.(*perCallerServer); ok {
		return source, nil
	}
	if !exists {
		return nil, tool.Errorf(tool.NotFound, tool.NotRun, "this node has no source named %q", name)
	}
	return nil, tool.Errorf(tool.Invalid, tool.NotRun, `%q is not a valid server with "credentials": "caller"`, name)
}

// SetSecret stores what ${caller:NAME} stands for. The value has up to 64 KiB.
func (c Credentials) SetSecret(ctx context.Context, name, value string) error {
	source, err := c.source(ctx)
	if err != nil {
		return err
	}
	if source.server.URL != "" {
		err := source.server.withSecrets(map[string]string{name: value}).endpoint().Check()
		if err != nil {
			return tool.Errorf(tool.Invalid, tool.NotRun, "with that secret, %w", err)
		}
	}
	if err := c.node.credentialKeeper().SetSecret(ctx, c.owner, name, value); err != nil {
		return err
	}
	c.recordDurably(ctx, eventSecretSet, name)
	return nil
}

// Secrets lists the identity's secrets by name, even if the source has been removed.
func (c Credentials) Secrets(ctx context.Context) ([]CallerSecret, error) {
	if err := c.owner.Check(); err != nil {
		return nil, err
	}
	held, err := c.node.credentialKeeper().Read(ctx, c.owner)
	if err != nil {
		return nil, err
	}
	source, err := c.source(ctx)
	if err != nil && len(held.Secrets) == 0 {
		return nil, err
	}
	secrets := []CallerSecret{}
	for name := range sorted(held.Secrets) {
		secrets = append(secrets, CallerSecret{Name: name, Used: source != nil && slices.Contains(source.Needs(), name)})
	}
	return secrets, nil
}

// RemoveSecret deletes one of the identity's secrets, even if the source has been removed.
func (c Credentials) RemoveSecret(ctx context.Context, name string) error {
	if err := c.owner.Check(); err != nil {
		return err
	}
	if err := c.node.credentialKeeper().RemoveSecret(ctx, c.owner, name); err != nil {
		return err
	}
	c.recordDurably(ctx, eventSecretRemoved, name)
	return nil
}

// StartLogin is [Node.StartLogin] for the identity's own login. Whoever opens the URL gives the identity
// the use of their account, so show it only to that identity's user.
func (c Credentials) StartLogin(ctx context.Context, redirectURL string) (string, error) {
	return c.startLogin(ctx, oauth.LoginOptions{RedirectURL: redirectURL})
}

// FinishLogin takes the whole URL that the browser ended at, on any replica, and stores the tokens.
// After a URL that is not this login's, it can be called again.
func (c Credentials) FinishLogin(ctx context.Context, redirectedURL string) error {
	return c.finishLogin(ctx, redirectedURL, "")
}

// Logout forgets the identity's login, even if the source has been removed. It does not tell the
// authorization server.
func (c Credentials) Logout(ctx context.Context) error {
	if err := c.owner.Check(); err != nil {
		return err
	}
	found, err := c.node.logins.manager.Logout(ctx, oauth.Config{Caller: c.owner.Path()}, c.owner.LoginKey())
	if err != nil {
		return err
	}
	if !found {
		_, err := c.account(ctx)
		return err
	}
	c.recordDurably(ctx, eventLogout, "")
	return nil
}

func (c Credentials) event(kind, detail string) Event {
	return Event{Kind: kind, Subject: c.owner.Source, Caller: c.owner.Identity, Tenant: c.owner.Tenant, Detail: detail}
}

func (c Credentials) recordDurably(ctx context.Context, kind, detail string) {
	c.withJournal(ctx, func(n *Node) { n.recordEventDurably(ctx, c.event(kind, detail)) })
}

// withJournal calls record with the node that the owner's events belong to. That is its tenant's, which
// tells the host too. It is the host's if the tenant cannot be loaded, as while it is suspended.
func (c Credentials) withJournal(ctx context.Context, record func(*Node)) {
	if c.owner.Tenant == "" {
		record(c.node)
		return
	}
	tenant := &Tenant{host: c.node, name: c.owner.Tenant}
	err := tenant.do(ctx, func(n *Node) error {
		record(n)
		return nil
	})
	if err != nil {
		record(c.node)
	}
}

func (c Credentials) account(ctx context.Context) (*oauth.Account, error) {
	source, err := c.source(ctx)
	if err != nil {
		return nil, err
	}
	if source.server.URL == "" || source.server.hasOwnAuthorization() {
		return nil, tool.Errorf(tool.Invalid, tool.NotRun, "%q takes its callers' secrets, and has no login", c.owner.Source)
	}
	return c.node.newAccount(c.owner, source.server), nil
}

func (c Credentials) startLogin(ctx context.Context, options oauth.LoginOptions) (string, error) {
	account, err := c.account(ctx)
	if err != nil {
		return "", err
	}
	address, err := account.StartLogin(ctx, options)
	return address, loginError(ctx, c.owner.Source, err)
}

func (c Credentials) finishLogin(ctx context.Context, redirectedURL, browser string) error {
	account, err := c.account(ctx)
	if err != nil {
		return err
	}
	if err := account.FinishLogin(ctx, redirectedURL, browser, c.owner.NewLoginMark()); err != nil {
		c.withJournal(ctx, func(n *Node) { n.recordEvent(c.event(eventLoginFailed, describeFailure(err))) })
		return loginError(ctx, c.owner.Source, err)
	}
	c.recordDurably(ctx, eventLogin, "")
	return nil
}

// startLoginPages makes the pages of a node or a tenant. The logins themselves are always the host's.
func (n *Node) startLoginPages() error {
	key, err := n.loadSigningKey()
	if err != nil {
		return err
	}
	host := n.root()
	cfg := loginpage.Config{Gate: n.front.gate, Admit: n.admit, Key: key}
	if n.tenant != nil {
		cfg.Tenant = n.tenant.name
	}
	cfg.Refused = func(owner credentials.Owner) {
		n.recordEvent(Credentials{node: host, owner: owner}.event(eventLoginFailed, "the link was made for another identity"))
	}
	cfg.Start = func(ctx context.Context, owner credentials.Owner, options oauth.LoginOptions) (string, error) {
		return Credentials{node: host, owner: owner}.startLogin(ctx, options)
	}
	cfg.Finish = func(ctx context.Context, query url.Values, browser string) (credentials.Owner, error) {
		caller, err := host.logins.manager.CallerOfLogin(ctx, query.Get("state"))
		if err != nil {
			return credentials.Owner{}, err
		}
		if caller == "" {
			return credentials.Owner{}, oauth.ErrNoBrowser // It is the node's own login.
		}
		owner := credentials.ParsePath(caller)
		return owner, Credentials{node: host, owner: owner}.finishLogin(ctx, "?"+query.Encode(), browser)
	}
	n.logins.pages.Store(loginpage.New(cfg))
	return nil
}

// loginLink returns the page on which an owner logs in, or "".
func (n *Node) loginLink(owner credentials.Owner) string {
	if owner.Tenant != "" {
		// The tenant is making the call, and so is in memory.
		ctx, cancel := context.WithTimeout(n.ctx, tenantStoreTimeout)
		defer cancel()
		tenant := &Tenant{host: n, name: owner.Tenant}
		link, _ := inTenant(ctx, tenant, func(n *Node) (string, error) { return n.logins.pages.Load().Link(owner), nil })
		return link
	}
	if pages := n.logins.pages.Load(); pages != nil {
		return pages.Link(owner)
	}
	return ""
}
