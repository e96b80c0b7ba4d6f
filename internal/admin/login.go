package admin

import "context"

// A LoginStep is one half of a login to a source.
type LoginStep struct {
	Source string `json:"source"`
	// URL is where the browser is to be sent back to, or where it was.
	URL string `json:"url"`
}

// Login begins a login, and gives the URL for the user to open.
var Login = define("login", func(ctx context.Context, s *session, step LoginStep) (string, error) {
	return s.node.StartLogin(ctx, step.Source, step.URL)
})

// FinishLogin ends a login, and stores its tokens.
var FinishLogin = define("login/finish", func(ctx context.Context, s *session, step LoginStep) (None, error) {
	return None{}, s.node.FinishLogin(ctx, step.Source, step.URL)
})

// Logout forgets the named source's tokens.
var Logout = define("logout", func(ctx context.Context, s *session, source string) (None, error) {
	return None{}, s.node.Logout(ctx, source)
})
