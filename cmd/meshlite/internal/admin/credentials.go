package admin

import (
	"context"

	"github.com/meshlite/meshlite/runtime"
	"github.com/meshlite/meshlite/tool"
)

// A CredentialsRequest names an identity's credentials for a source, and maybe one of its secrets.
type CredentialsRequest struct {
	Source string        `json:"source"`
	As     tool.Identity `json:"as"`
	Name   string        `json:"name,omitempty"`
	// Value is bytes, since a JSON string would change those that are not UTF-8.
	Value []byte `json:"value,omitempty"`
}

// SetSecret stores a secret.
var SetSecret = define("secret/set", func(ctx context.Context, e *exchange, r CredentialsRequest) (None, error) {
	return None{}, e.node.Credentials(r.Source, r.As).SetSecret(ctx, r.Name, string(r.Value))
})

// Secrets lists an identity's secrets.
var Secrets = define("secret/list", func(ctx context.Context, e *exchange, r CredentialsRequest) ([]runtime.CallerSecret, error) {
	return e.node.Credentials(r.Source, r.As).Secrets(ctx)
})

// RemoveSecret deletes a secret.
var RemoveSecret = define("secret/remove", func(ctx context.Context, e *exchange, r CredentialsRequest) (None, error) {
	return None{}, e.node.Credentials(r.Source, r.As).RemoveSecret(ctx, r.Name)
})

// LogoutCaller forgets an identity's login.
var LogoutCaller = define("logout/caller", func(ctx context.Context, e *exchange, r CredentialsRequest) (None, error) {
	return None{}, e.node.Credentials(r.Source, r.As).Logout(ctx)
})
