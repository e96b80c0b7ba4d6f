package admin

import (
	"context"

	"github.com/meshlite/meshlite/runtime"
)

// A TokenRequest asks for a new token.
type TokenRequest struct {
	Name    string               `json:"name"`
	Options runtime.TokenOptions `json:"options"`
}

// CreateToken makes a token, and gives its secret.
var CreateToken = define("token/create", func(ctx context.Context, s *session, r TokenRequest) (string, error) {
	return s.node.CreateToken(ctx, r.Name, r.Options)
})

// Tokens lists the tokens.
var Tokens = define("token/list", func(ctx context.Context, s *session, _ None) ([]runtime.Token, error) {
	return s.node.Tokens(ctx)
})

// RevokeToken revokes the named token.
var RevokeToken = define("token/revoke", func(ctx context.Context, s *session, name string) (None, error) {
	return None{}, s.node.RevokeToken(ctx, name)
})
