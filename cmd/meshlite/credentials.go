package main

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"os/exec"
	goruntime "runtime"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/meshlite/meshlite/cmd/meshlite/internal/admin"
	"github.com/meshlite/meshlite/cmd/meshlite/internal/daemon"
	"github.com/meshlite/meshlite/cmd/meshlite/internal/human"
	"github.com/meshlite/meshlite/runtime"
	"github.com/meshlite/meshlite/tool"
)

// The commands for credentials: token for those of callers, and login for those at a server.

var tokenListing = listing[runtime.Token]{
	header: []string{"NAME", "CREATED", "EXPIRES", "GROUPS", "ALLOW"},
	row: func(t runtime.Token) []string {
		created := human.Time(t.Created)
		if t.Configured {
			created = "in the configuration"
		}
		return []string{t.Name, created, human.Time(t.Expires), strings.Join(t.Groups, " "), strings.Join(t.Allow, " ")}
	},
	empty: "There are no tokens.",
}

func newTokenCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:     "token",
		Short:   "Create, list and revoke bearer tokens",
		Example: "meshlite token create ci --allow 'fs/read_*'\nmeshlite token revoke ci",
	}
	list := newListCommand(a, admin.Tokens, tokenListing, &cobra.Command{
		Use:     "list",
		Short:   "List the tokens",
		Example: "meshlite token list",
	})
	cmd.AddCommand(newTokenCreateCommand(a), list, newTokenRevokeCommand(a))
	return cmd
}

type tokenCreateCommand struct {
	*app
	options runtime.TokenOptions
}

func newTokenCreateCommand(a *app) *cobra.Command {
	c := &tokenCreateCommand{app: a}
	cmd := &cobra.Command{
		Use:   "create NAME",
		Short: "Print a new token",
		Long: `Print a new bearer token for the identity token:NAME. Only its hash is kept, so it cannot
be shown again. Once a token has existed, /mcp always needs credentials.`,
		Example: "meshlite token create ci --allow 'fs/read_*' --allow 'notes/*' --lifetime 90d\nmeshlite token create alice --group eng",
		Args:    argsBetween(1, 1),
		RunE:    runE(c.run),
	}
	cmd.Flags().StringSliceVar(&c.options.Allow, "allow", nil, "let it use the addresses that fit this `pattern`; ** is everything (repeatable)")
	cmd.Flags().StringSliceVar(&c.options.Groups, "group", nil, "put it in this `group`, which access rules name as group:NAME (repeatable)")
	cmd.Flags().Var(durationFlag{&c.options.Lifetime}, "lifetime", "how long it lasts (default: until it is revoked)")
	return cmd
}

func (c *tokenCreateCommand) run(ctx context.Context, args []string) error {
	name := args[0]
	if err := c.launcher.EnsureDataDir(); err != nil {
		return err
	}
	var secret string
	var wasOpen bool
	err := c.launcher.WithNode(ctx, daemon.NoSources, func(client *admin.Client) error {
		needed, err := admin.NeedsCredentials.Do(ctx, client, admin.None{})
		wasOpen = err == nil && !needed // A node of an earlier release cannot say.
		secret, err = admin.CreateToken.Do(ctx, client, admin.TokenRequest{Name: name, Options: c.options})
		return err
	})
	if err != nil {
		return err
	}
	c.out.Line(secret)
	if wasOpen {
		c.err.Line("This is the node's first token. It now refuses HTTP clients that have no token, on this machine too, and stays closed if this one is revoked. Clients on stdio need none.")
	}
	if len(c.options.Allow) == 0 && len(c.options.Groups) == 0 {
		c.err.Printf("With no --allow, it may use only what access rules give token:%s.\n", name)
	}
	return nil
}

type tokenRevokeCommand struct{ *app }

func newTokenRevokeCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use:               "revoke NAME",
		Short:             "Stop a token at once",
		Example:           "meshlite token revoke ci",
		Args:              argsBetween(1, 1),
		ValidArgsFunction: completeFrom(a, admin.Tokens, func(t runtime.Token) string { return t.Name }),
		RunE:              runE(tokenRevokeCommand{a}.run),
	}
}

func (c tokenRevokeCommand) run(ctx context.Context, args []string) error {
	name := args[0]
	if _, err := runOp(ctx, c.app, admin.RevokeToken, name); err != nil {
		return err
	}
	c.err.Printf("Revoked %s.\n", name)
	return nil
}

type loginCommand struct {
	*app
	noBrowser bool
	logout    bool
	as        tool.Identity
}

func newLoginCommand(a *app) *cobra.Command {
	c := &loginCommand{app: a}
	cmd := &cobra.Command{
		Use:   "login SOURCE",
		Short: "Log in to a server that uses OAuth",
		Long: `Log in to a server that uses OAuth. Every caller of the node then shares that login.
For a server with "credentials": "caller", --as says whose login it is.

The address to open is printed on stdout. With no browser on this machine, open it on
another, and paste here the address that the browser ends on, even if that page fails to load.`,
		Example:           "meshlite login github\nmeshlite login github --as token:ann\nmeshlite login github --logout",
		Args:              argsBetween(1, 1),
		ValidArgsFunction: a.completeSources,
		RunE:              runE(c.run),
	}
	cmd.Flags().BoolVar(&c.noBrowser, "no-browser", false, "do not try to open a browser")
	cmd.Flags().BoolVar(&c.logout, "logout", false, "forget the login")
	cmd.Flags().Var(identityFlag{&c.as}, "as", "make it the login of this `identity` alone, such as token:ann")
	return cmd
}

func (c *loginCommand) run(ctx context.Context, args []string) error {
	source := args[0]
	return c.launcher.WithNode(ctx, daemon.OnlySource(source), func(client *admin.Client) error {
		if c.logout {
			return c.logOut(ctx, client, source)
		}
		return c.login(ctx, client, source)
	})
}

func (c *loginCommand) logOut(ctx context.Context, client *admin.Client, source string) (err error) {
	if c.as == "" {
		_, err = admin.Logout.Do(ctx, client, source)
	} else {
		_, err = admin.LogoutCaller.Do(ctx, client, admin.CredentialsRequest{Source: source, As: c.as})
	}
	if err == nil {
		c.err.Printf("Logged out of %s.\n", source)
	}
	return err
}

// loginTimeout bounds the wait for the user.
const loginTimeout = 10 * time.Minute

// login sends the user to the server's login page, and gives the node the URL that the
// browser is redirected to. That URL is either caught on loopback or pasted on stdin.
func (c *loginCommand) login(ctx context.Context, client *admin.Client, source string) error {
	ctx, cancel := context.WithTimeoutCause(ctx, loginTimeout, errors.New("the login was not completed in time"))
	defer cancel()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return err
	}
	defer listener.Close()
	callbackURL := "http://" + listener.Addr().String() + "/callback"
	loginURL, err := admin.Login.Do(ctx, client, admin.LoginStep{Source: source, URL: callbackURL, As: c.as})
	if err != nil {
		return err
	}
	page, err := url.Parse(loginURL)
	if err != nil || (page.Scheme != "https" && page.Scheme != "http") {
		return errors.New("the server's login page is not at a web address")
	}

	redirects := make(chan string, 1)
	stopCatching, err := catchRedirect(listener, page.Query(), redirects)
	if err != nil {
		c.err.Printf("You will have to paste the address that the browser ends on: %v\n", err)
	} else {
		defer stopCatching()
	}
	go c.readPasted(ctx, redirects)
	c.err.Printf("Open this address to log in to %s. If the browser is on another machine, paste here the address that it ends on.\n", source)
	c.out.Line(loginURL)
	if !c.noBrowser && c.err.IsTerminal() {
		openBrowser(loginURL)
	}
	select {
	case <-ctx.Done():
		return context.Cause(ctx)
	case redirect := <-redirects:
		if _, err := admin.FinishLogin.Do(ctx, client, admin.LoginStep{Source: source, URL: redirect, As: c.as}); err != nil {
			return err
		}
	}
	c.err.Printf("Logged in to %s.\n", source)
	return nil
}

// catchRedirect serves the redirect_uri in a login URL's query, if that is on this machine, and
// sends the URL that the browser comes with. A configured redirect_uri takes the place of the listener's.
func catchRedirect(listener net.Listener, login url.Values, redirects chan<- string) (stop func(), err error) {
	callback, err := url.Parse(login.Get("redirect_uri"))
	if err != nil {
		return nil, err
	}
	if callback.Host != listener.Addr().String() {
		isLoopback := callback.Hostname() == "localhost" || net.ParseIP(callback.Hostname()).IsLoopback()
		if !isLoopback {
			return nil, errors.New("the redirect URL is not on this machine")
		}
		listener, err = net.Listen("tcp", callback.Host)
		if err != nil {
			return nil, err
		}
	}
	handle := func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Query().Get("state") != login.Get("state") {
			http.NotFound(w, r)
			return
		}
		fmt.Fprintln(w, "meshlite has the server's answer. You can close this tab, and go back to the terminal.")
		select {
		case redirects <- callback.ResolveReference(r.URL).String():
		default:
		}
	}
	server := &http.Server{ReadHeaderTimeout: 10 * time.Second, Handler: http.HandlerFunc(handle)}
	go func() { _ = server.Serve(listener) }() // it ends with stop
	return func() {
		ctx, cancel := context.WithTimeout(context.Background(), time.Second)
		defer cancel()
		_ = server.Shutdown(ctx) // a browser's spare connection is not worth waiting for
	}, nil
}

// readPasted sends the first line of stdin that is not blank.
func (c *loginCommand) readPasted(ctx context.Context, redirects chan<- string) {
	for {
		line, err := c.in.Line(ctx)
		if err != nil {
			return // the browser may still come
		}
		line = strings.TrimSpace(line)
		if line != "" {
			select {
			case redirects <- line:
			default:
			}
			return
		}
	}
}

// openBrowser is a convenience that may fail unnoticed, since the address is printed too.
func openBrowser(address string) {
	opener := exec.Command("xdg-open", address)
	switch goruntime.GOOS {
	case "darwin":
		opener = exec.Command("open", address)
	case "windows":
		opener = exec.Command("rundll32", "url.dll,FileProtocolHandler", address)
	}
	go func() { _ = opener.Run() }()
}
