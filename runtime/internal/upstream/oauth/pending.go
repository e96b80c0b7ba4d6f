package oauth

// This file keeps the logins that wait for their users in the store, so that any replica can finish one.

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"strings"
	"time"

	"golang.org/x/oauth2"

	"github.com/meshlite/meshlite/store"
	"github.com/meshlite/meshlite/tool"
)

// pendingPrefix starts the key of each login under way. A source has one at the most for each caller.
const pendingPrefix = "secret/login/"

// A pendingLogin is an authorization that waits for its user.
type pendingLogin struct {
	// Account is the id of the account that it is for, and Caller is that account's [Config.Caller].
	Account string `json:"account"`
	Caller  string `json:"caller,omitempty"`
	// Browser is the [LoginOptions.Browser] that it began with.
	Browser string `json:"browser,omitempty"`
	// State ties the redirect to this login, and Verifier ties the code to it (PKCE).
	State    string    `json:"state"`
	Verifier string    `json:"verifier"`
	Expires  time.Time `json:"expires"`

	Issuer      string `json:"issuer"`
	SendsIssuer bool   `json:"sendsIssuer,omitempty"`
	RedirectURL string `json:"redirectUrl"`
	// Record is what the tokens will be added to.
	Record tokenRecord `json:"record"`

	version uint64
}

// loginSlot returns what ends the key of a folder's login. It also starts the login's state, which
// the authorization server sees, so it does not spell out the caller.
func loginSlot(folder string) string { return fmt.Sprintf("%.16x", sha256.Sum256([]byte(folder))) }

func pendingKey(folder string) string { return pendingPrefix + loginSlot(folder) }

func newState(folder string) string { return loginSlot(folder) + "-" + rand.Text() }

// client returns the OAuth client that exchanges the login's code.
func (l *pendingLogin) client(cfg Config) *oauth2.Config {
	client := &oauth2.Config{
		ClientID:     l.Record.ClientID,
		ClientSecret: l.Record.ClientSecret,
		Endpoint:     oauth2.Endpoint{TokenURL: l.Record.TokenURL, AuthStyle: l.Record.AuthStyle},
		RedirectURL:  l.RedirectURL,
	}
	if cfg.ClientID != "" {
		client.ClientSecret = cfg.ClientSecret
	}
	return client
}

// savePending stores a login in the place of the folder's earlier one, and deletes those that have expired.
func (m *Manager) savePending(ctx context.Context, folder string, login *pendingLogin) error {
	for entry, err := range store.All(ctx, m.store, pendingPrefix) {
		if err != nil {
			return err
		}
		if decodePending(entry) == nil {
			_ = m.deletePending(ctx, entry.Key, entry.Version) // The next login tries again.
		}
	}
	value, _ := json.Marshal(login) // Only a time past the year 9999 would fail to encode.
	_, err := m.store.Apply(ctx, store.Batch{Put: []store.Put{{Key: pendingKey(folder), Value: value}}})
	return err
}

// decodePending returns nil for a login that is absent, has expired or cannot be read.
func decodePending(entry store.Entry) *pendingLogin {
	login := &pendingLogin{version: entry.Version}
	if err := json.Unmarshal(entry.Value, login); err != nil || hasPassed(login.Expires) {
		return nil
	}
	return login
}

func (m *Manager) loadPending(ctx context.Context, key string) (*pendingLogin, error) {
	entry, err := m.store.Get(ctx, key)
	if err != nil {
		return nil, err
	}
	if login := decodePending(entry); login != nil {
		return login, nil
	}
	return nil, noPendingLoginError()
}

// deletePending ends a login. Of several who try that at once, only one succeeds.
func (m *Manager) deletePending(ctx context.Context, key string, version uint64) error {
	_, err := m.store.Apply(ctx, store.Batch{If: []store.Condition{{Key: key, Version: version}}, Delete: []string{key}})
	if tool.CodeOf(err) == tool.Conflict {
		return noPendingLoginError()
	}
	return err
}

func noPendingLoginError() error {
	return tool.Errorf(tool.NotFound, tool.NotRun, "no login has begun, or it has expired or been finished")
}

// CallerOfLogin returns the [Config.Caller] of the login under way that has a state.
func (m *Manager) CallerOfLogin(ctx context.Context, state string) (string, error) {
	slot, _, _ := strings.Cut(state, "-")
	if len(slot) != len(loginSlot("")) {
		return "", noPendingLoginError()
	}
	login, err := m.loadPending(ctx, pendingPrefix+slot)
	if err != nil {
		return "", err
	}
	if !isSameSecret(login.State, state) {
		return "", noPendingLoginError()
	}
	return login.Caller, nil
}
