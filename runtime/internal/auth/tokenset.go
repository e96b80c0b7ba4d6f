package auth

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/meshlite/meshlite/store"
	"github.com/meshlite/meshlite/tool"
)

const (
	storeTimeout = 5 * time.Second
	storeRetry   = time.Second // the wait after a failed read
)

// A tokenSet is the immutable set of tokens that requests are checked against.
type tokenSet struct {
	stored   map[string]Hashed         // those from the store, by name
	byDigest map[digest]*acceptedToken // those and the configured ones
	// everHadToken keeps a node from being open again when its last token is removed.
	everHadToken bool
	// anonymous ends when the node comes to need credentials. It is nil if it does already.
	anonymous context.Context
}

// isOpen reports whether the node admits requests without credentials.
func (s *tokenSet) isOpen() bool { return s.anonymous != nil }

// An acceptedToken is a token that is in force.
type acceptedToken struct {
	Hashed
	name       string
	identity   tool.Identity
	configured bool
	validity   *validity
}

// find returns the token with this text, or nil. It compares only hashes, so its timing reveals no token.
func (s *tokenSet) find(secret string) *acceptedToken {
	return s.byDigest[sha256.Sum256([]byte(secret))]
}

func (t *acceptedToken) principal() Principal {
	return Principal{Identity: t.identity, Groups: t.Groups, Valid: t.validity.ctx, Expires: t.Expires, Token: strings.ToLower(t.SHA256[:16])}
}

// Run keeps the tokens in step with the store until ctx ends. While the store cannot
// be reached, the tokens that were last read stay in force.
func (g *Gate) Run(ctx context.Context) {
	tokensChanged := g.store.Watch(ctx, tokenPrefix)
	markChanged := g.store.Watch(ctx, requiredKey)
	failing := false // an outage is logged once
	for {
		var retry <-chan time.Time
		err := g.Load(ctx)
		if err != nil && ctx.Err() == nil {
			if !failing {
				g.log.Warn("cannot read the tokens in the store", "error", err)
			}
			retry = time.After(storeRetry)
		}
		failing = err != nil
		select {
		case <-ctx.Done():
			return
		case <-retry:
		case <-tokensChanged:
		case <-markChanged:
		}
	}
}

// Load reads the tokens from the store.
func (g *Gate) Load(ctx context.Context) error {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.loadLocked(ctx)
}

func (g *Gate) loadLocked(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, storeTimeout)
	defer cancel()
	stored, err := g.readStored(ctx)
	if err != nil {
		return fmt.Errorf("read tokens: %w", err)
	}
	mark, err := g.store.Get(ctx, requiredKey)
	if err != nil {
		return fmt.Errorf("read tokens: %w", err)
	}
	marked := mark.Version != 0
	g.installLocked(stored, marked)
	if !marked && g.tokens.Load().everHadToken {
		if _, err := g.store.Apply(ctx, store.Batch{Put: []store.Put{requiredMark()}}); err != nil {
			return fmt.Errorf("record that the node needs credentials: %w", err)
		}
	}
	return nil
}

// readStored returns the tokens in the store by name. A damaged one has no hash, and so matches nothing.
func (g *Gate) readStored(ctx context.Context) (map[string]Hashed, error) {
	stored := map[string]Hashed{}
	for entry, err := range store.All(ctx, g.store, tokenPrefix) {
		if err != nil {
			return nil, err
		}
		var token Hashed
		if err := json.Unmarshal(entry.Value, &token); err != nil {
			g.log.Error("a stored token is damaged, and is not accepted", "key", entry.Key, "error", err)
			token = Hashed{}
		}
		stored[strings.TrimPrefix(entry.Key, tokenPrefix)] = token
	}
	return stored, nil
}

// updateStored applies a batch to the store, and the same edit to the tokens in force.
func (g *Gate) updateStored(ctx context.Context, batch store.Batch, edit func(stored map[string]Hashed)) error {
	g.mu.Lock()
	defer g.mu.Unlock()
	if _, err := g.store.Apply(ctx, batch); err != nil {
		return err
	}
	if tokens := g.tokens.Load(); tokens != nil {
		stored := maps.Clone(tokens.stored)
		edit(stored)
		const everHadToken = true
		g.installLocked(stored, everHadToken)
	}
	return nil
}

// installLocked puts the stored and the configured tokens in force, and stops the callers of all
// others. A configured token hides a stored one of the same name.
func (g *Gate) installLocked(stored map[string]Hashed, everHadToken bool) {
	p := g.policy.Load()
	old := g.tokens.Load()
	if old == nil {
		old = &tokenSet{}
	}
	all := maps.Clone(stored)
	maps.Copy(all, p.Tokens)
	next := &tokenSet{
		stored:       stored,
		byDigest:     make(map[digest]*acceptedToken, len(all)),
		everHadToken: everHadToken || old.everHadToken || len(all) > 0,
	}
	for _, name := range slices.Sorted(maps.Keys(all)) {
		sum, ok := all[name].digest()
		if !ok {
			continue
		}
		_, configured := p.Tokens[name]
		next.byDigest[sum] = &acceptedToken{
			Hashed:     all[name],
			name:       name,
			identity:   tool.Identity("token:" + name),
			configured: configured,
		}
	}
	g.updateGrantsLocked(old, next)

	needsCredentials := p.Closed || next.everHadToken || p.publicURL != nil || p.verifier != nil || p.Authenticate != nil
	if needsCredentials {
		g.closeToAnonymousLocked()
	} else {
		next.anonymous = g.openToAnonymousLocked()
	}
	g.tokens.Store(next)
}

// updateGrantsLocked ends the validity and the grant of each token that is gone, and begins
// those of each new one. A token that stays keeps its validity.
func (g *Gate) updateGrantsLocked(old, next *tokenSet) {
	for sum, token := range old.byDigest {
		// A caller keeps the groups that it was admitted with, so it must come again if they change.
		if kept := next.byDigest[sum]; kept != nil && kept.name == token.name && slices.Equal(kept.Groups, token.Groups) {
			kept.validity = token.validity
			continue
		}
		token.validity.end(fmt.Sprintf("the token %q was revoked", token.name))
		g.grants.Revoke(token.identity)
	}
	for sum, token := range next.byDigest {
		isNew := token.validity == nil
		if isNew {
			token.validity = newValidity()
		}
		if isNew && len(token.Groups) > 0 {
			g.grants.SetGroups(token.identity, token.Groups)
		}
		if isNew || !slices.Equal(token.Allow, old.byDigest[sum].Allow) {
			g.grants.Grant(token.identity, token.Allow)
		}
	}
}

// openToAnonymousLocked returns the context that lasts for as long as the node is open.
func (g *Gate) openToAnonymousLocked() context.Context {
	if g.anonymous == nil {
		g.anonymous = newValidity()
	}
	return g.anonymous.ctx
}

// closeToAnonymousLocked stops the callers that were admitted without credentials.
func (g *Gate) closeToAnonymousLocked() {
	if g.anonymous != nil {
		g.anonymous.end("the node now needs credentials")
		g.anonymous = nil
	}
}
