package auth

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"
	"unicode"

	"github.com/meshlite/meshlite/store"
	"github.com/meshlite/meshlite/tool"
)

const (
	// tokenPrefix, and a token's name, make its key in the store.
	tokenPrefix = "token/"
	// requiredKey is written with the first token and never removed, so that revoking
	// the last token does not open the node.
	requiredKey = "auth/required"
)

// Hashed is what the node knows of a token. It is also the record in the store.
type Hashed struct {
	// SHA256 is the hash of the token's text, in hexadecimal.
	SHA256  string    `json:"sha256"`
	Allow   []string  `json:"allow,omitempty"`
	Groups  []string  `json:"groups,omitempty"`
	Created time.Time `json:"created,omitzero"`
	Expires time.Time `json:"expires,omitzero"`
}

type digest = [sha256.Size]byte

// digest decodes the hash, or reports false if it is not one.
func (h Hashed) digest() (sum digest, ok bool) {
	decoded, err := hex.DecodeString(h.SHA256)
	copy(sum[:], decoded)
	return sum, err == nil && len(decoded) == len(sum)
}

// checkHashes returns an error unless the configured tokens have valid names and distinct hashes.
func checkHashes(tokens map[string]Hashed) error {
	names := make(map[digest]string, len(tokens))
	for name, token := range tokens {
		if err := tool.CheckName(name); err != nil {
			return fmt.Errorf("auth.tokens: %w", err)
		}
		if err := checkGroups(name, token.Groups); err != nil {
			return err
		}
		sum, ok := token.digest()
		if !ok {
			return fmt.Errorf("token %q: sha256 must be the hash of the token, as 64 hexadecimal digits", name)
		}
		if other, taken := names[sum]; taken {
			return fmt.Errorf("the tokens %q and %q have the same hash", min(name, other), max(name, other))
		}
		names[sum] = name
	}
	return nil
}

// These bound a token's groups, which go with each of its tasks and calls to peers.
const (
	maxGroups    = 64
	maxGroupName = 200
)

func checkGroups(token string, groups []string) error {
	if len(groups) > maxGroups {
		return tool.Errorf(tool.Invalid, tool.NotRun, "token %q: it has %d groups, and may have %d", token, len(groups), maxGroups)
	}
	for _, group := range groups {
		if name, prefixed := strings.CutPrefix(group, "group:"); prefixed {
			return tool.Errorf(tool.Invalid, tool.NotRun, `token %q: write the group as %.200q; only a rule puts "group:" before it`, token, name)
		}
		isOdd := func(r rune) bool { return r == '*' || !unicode.IsPrint(r) }
		if group == "" || len(group) > maxGroupName || strings.ContainsFunc(group, isOdd) {
			return tool.Errorf(tool.Invalid, tool.NotRun, "token %q: the group %.200q must be 1 to %d bytes of printable text, without *", token, group, maxGroupName)
		}
	}
	return nil
}

// Create stores the hash of a new token, and returns the token. A lifetime of zero means for ever.
func (g *Gate) Create(ctx context.Context, name string, allow []string, lifetime time.Duration, groups ...string) (string, error) {
	if err := tool.CheckName(name); err != nil {
		return "", err
	}
	if err := checkGroups(name, groups); err != nil {
		return "", err
	}
	if lifetime < 0 {
		return "", tool.Errorf(tool.Invalid, tool.NotRun, "token %q: the lifetime must not be negative", name)
	}
	if _, configured := g.policy.Load().Tokens[name]; configured {
		return "", tool.Errorf(tool.Conflict, tool.NotRun, "the configuration already has a token named %q", name)
	}
	secret := "mlt_" + strings.ToLower(rand.Text()+rand.Text())
	sum := sha256.Sum256([]byte(secret))
	token := Hashed{SHA256: hex.EncodeToString(sum[:]), Allow: allow, Groups: slices.Clone(groups), Created: time.Now().UTC()}
	if lifetime > 0 {
		token.Expires = token.Created.Add(lifetime)
	}
	record, err := json.Marshal(token)
	if err != nil {
		return "", fmt.Errorf("token %q: %w", name, err)
	}
	batch := store.Batch{
		If:  []store.Condition{{Key: tokenPrefix + name}}, // only if there is none
		Put: []store.Put{{Key: tokenPrefix + name, Value: record}, requiredMark()},
	}
	err = g.updateStored(ctx, batch, func(stored map[string]Hashed) { stored[name] = token })
	if tool.CodeOf(err) == tool.Conflict {
		return "", tool.Errorf(tool.Conflict, tool.NotRun, "there is already a token named %q; revoke it first, or choose another name", name)
	}
	if err != nil {
		return "", fmt.Errorf("store token %q: %w", name, err)
	}
	return secret, nil
}

// requiredMark returns the write which records that the node needs credentials.
func requiredMark() store.Put { return store.Put{Key: requiredKey, Value: []byte("true")} }

// StayClosed makes a shared store need credentials if a node's own file does. Otherwise a
// node that is pointed at an empty one would be open again.
func StayClosed(ctx context.Context, own, shared store.Store) error {
	mark, err := own.Get(ctx, requiredKey)
	if mark.Version == 0 {
		return err
	}
	_, err = shared.Apply(ctx, store.Batch{Put: []store.Put{requiredMark()}})
	return err
}

// Revoke deletes a stored token. Its calls and streams on this node are told to stop before Revoke returns.
func (g *Gate) Revoke(ctx context.Context, name string) error {
	entry, err := g.store.Get(ctx, tokenPrefix+name)
	if err != nil {
		return fmt.Errorf("revoke token %q: %w", name, err)
	}
	if entry.Version != 0 {
		batch := store.Batch{Delete: []string{entry.Key}, Put: []store.Put{requiredMark()}}
		err := g.updateStored(ctx, batch, func(stored map[string]Hashed) { delete(stored, name) })
		if err != nil {
			return fmt.Errorf("revoke token %q: %w", name, err)
		}
	}
	if _, configured := g.policy.Load().Tokens[name]; configured {
		return tool.Errorf(tool.Invalid, tool.NotRun, "the token %q is in the configuration: remove it from auth.tokens there", name)
	}
	if entry.Version == 0 {
		return tool.Errorf(tool.NotFound, tool.NotRun, "there is no token named %q", name)
	}
	return nil
}

// A Token describes one token, without its hash.
type Token struct {
	Name             string
	Allow            []string
	Groups           []string
	Created, Expires time.Time
	// Configured says that it is in the configuration, rather than in the store.
	Configured bool
}

// Tokens lists the stored and the configured tokens by name.
func (g *Gate) Tokens(ctx context.Context) ([]Token, error) {
	if err := g.Load(ctx); err != nil {
		return nil, err
	}
	var tokens []Token
	for _, accepted := range g.tokens.Load().byDigest {
		tokens = append(tokens, Token{
			Name:       accepted.name,
			Allow:      slices.Clone(accepted.Allow),
			Groups:     slices.Clone(accepted.Groups),
			Created:    accepted.Created,
			Expires:    accepted.Expires,
			Configured: accepted.configured,
		})
	}
	slices.SortFunc(tokens, func(a, b Token) int { return cmp.Compare(a.Name, b.Name) })
	return tokens, nil
}
