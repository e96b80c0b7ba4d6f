// Package credentials serves an MCP server that each identity reaches as itself: with its own
// secrets and login, over its own connection or child.
//
// Start reading at [Source.Call]. A [Keeper] stores what each [Owner] holds, and connection.go runs
// a server with that. What the servers list is merged in lists.go, and login.go asks for a login.
package credentials

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"maps"
	"net/url"
	"strings"
	"unicode"

	"github.com/meshlite/meshlite/runtime/internal/upstream/oauth"
	"github.com/meshlite/meshlite/store"
	"github.com/meshlite/meshlite/tool"
)

const (
	// keyPrefix, an owner's path and a slash start the keys of what that owner holds.
	keyPrefix = "secret/caller/"
	// After them comes secretsFolder and a secret's name, or else loginMark.
	secretsFolder = "secret/"
	loginMark     = "login"
	// noTenant is in the paths of the node's own identities. No tenant can have that name.
	noTenant = "*"

	// maxSecret bounds the value of a secret, in bytes. Linux takes no variable over twice that.
	maxSecret = 64 << 10
	// maxSecrets bounds the secrets of one owner, all of which each call reads.
	maxSecrets = 64
	// maxIdentity bounds an identity, in bytes, since it is a part of keys.
	maxIdentity = 1024
)

// An Owner is one identity's use of one source.
type Owner struct {
	Tenant, Source string
	Identity       tool.Identity
}

// Path returns the owner's part of the store's keys. No owner's is a folder of another's.
func (o Owner) Path() string {
	return tenantFolder(o.Tenant) + url.PathEscape(o.Source) + "/" + url.PathEscape(string(o.Identity))
}

func tenantFolder(tenant string) string { return cmp.Or(url.PathEscape(tenant), noTenant) + "/" }

// TenantPrefixes returns what starts the keys of all that a tenant's identities hold.
func TenantPrefixes(tenant string) (secrets, logins string) {
	return keyPrefix + tenantFolder(tenant), oauth.CallersPrefix + tenantFolder(tenant)
}

// ParsePath returns the owner that has a path, or the zero Owner.
func ParsePath(path string) Owner {
	parts := strings.Split(path, "/")
	if len(parts) != 3 {
		return Owner{}
	}
	parts[0] = strings.TrimPrefix(parts[0], noTenant)
	for i, part := range parts {
		parts[i], _ = url.PathUnescape(part) // Path has escaped it.
	}
	return Owner{Tenant: parts[0], Source: parts[1], Identity: tool.Identity(parts[2])}
}

// Check returns an error unless the owner can hold credentials.
func (o Owner) Check() error {
	switch {
	case o.Identity == "":
		return tool.Errorf(tool.Invalid, tool.NotRun, "credentials belong to an identity, and none was given")
	case len(o.Identity) > maxIdentity || strings.ContainsFunc(string(o.Identity), unicode.IsControl):
		return tool.Errorf(tool.Invalid, tool.NotRun, "the identity %.40q is over %d bytes long, or has a control character", o.Identity, maxIdentity)
	default:
		return tool.CheckName(o.Source)
	}
}

// Advice ends a message with the command that acts for the owner, such as "login SOURCE".
// It is empty for a tenant's identity, which no command acts for.
func (o Owner) Advice(command string) string {
	if o.Tenant != "" {
		return ""
	}
	return fmt.Sprintf("; run `meshlite %s --as %s`", command, shellWord(string(o.Identity)))
}

// shellWord quotes a text unless a shell would take it as it is. An issuer's subjects often have a "|".
func shellWord(text string) string {
	isPlain := func(r rune) bool {
		return unicode.IsLetter(r) || unicode.IsDigit(r) || strings.ContainsRune(":@._-", r)
	}
	if strings.TrimFunc(text, isPlain) == "" {
		return text
	}
	return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'"
}

func (o Owner) folder() string { return keyPrefix + o.Path() + "/" }

// LoginKey is the key of the mark that tells one of the owner's logins from the next. Unlike
// the tokens, it stays as it is at a refresh.
func (o Owner) LoginKey() string { return o.folder() + loginMark }

// NewLoginMark returns what must be stored together with a new login's tokens.
func (o Owner) NewLoginMark() store.Put {
	return store.Put{Key: o.LoginKey(), Value: []byte(rand.Text())}
}

// Held is what an owner holds at one moment.
type Held struct {
	Secrets map[string]string
	// Login differs for each login, and is empty if there is none.
	Login string
}

func (h *Held) equal(other *Held) bool {
	return other != nil && h.Login == other.Login && maps.Equal(h.Secrets, other.Secrets)
}

// A Keeper reads and writes what owners hold.
type Keeper struct{ Store store.Store }

// Read returns what an owner holds.
func (k Keeper) Read(ctx context.Context, owner Owner) (*Held, error) {
	entries, err := k.Store.Scan(ctx, owner.folder(), "", 0)
	if err != nil {
		return nil, err
	}
	held := &Held{Secrets: map[string]string{}}
	for _, entry := range entries {
		key := strings.TrimPrefix(entry.Key, owner.folder())
		if name, isSecret := strings.CutPrefix(key, secretsFolder); isSecret {
			held.Secrets[name] = string(entry.Value)
		} else if key == loginMark {
			held.Login = string(entry.Value)
		}
	}
	return held, nil
}

// SetSecret stores one of an owner's secrets.
func (k Keeper) SetSecret(ctx context.Context, owner Owner, name, value string) error {
	switch {
	case !secretName.MatchString(name):
		return tool.Errorf(tool.Invalid, tool.NotRun, "%.40q cannot name a secret: %s", name, nameRule)
	case strings.TrimSpace(value) == "":
		return tool.Errorf(tool.Invalid, tool.NotRun, "the secret %s is empty", name)
	case strings.Contains(value, "\x00"):
		return tool.Errorf(tool.Invalid, tool.NotRun, "the secret %s has a zero byte, which no header or variable can hold", name)
	case len(value) > maxSecret:
		return tool.Errorf(tool.TooLarge, tool.NotRun, "the secret %s is longer than %d bytes", name, maxSecret)
	}
	held, err := k.Read(ctx, owner)
	if err != nil {
		return err
	}
	if held.Secrets[name] == "" && len(held.Secrets) >= maxSecrets {
		return tool.Errorf(tool.TooLarge, tool.NotRun, "%s already has %d secrets for %q, which is the limit", owner.Identity, maxSecrets, owner.Source)
	}
	_, err = k.Store.Apply(ctx, store.Batch{Put: []store.Put{{Key: owner.folder() + secretsFolder + name, Value: []byte(value)}}})
	return err
}

// RemoveSecret deletes one of an owner's secrets.
func (k Keeper) RemoveSecret(ctx context.Context, owner Owner, name string) error {
	held, err := k.Read(ctx, owner)
	if err != nil {
		return err
	}
	if held.Secrets[name] == "" {
		return tool.Errorf(tool.NotFound, tool.NotRun, "%s has no secret %.40q for %q", owner.Identity, name, owner.Source)
	}
	_, err = k.Store.Apply(ctx, store.Batch{Delete: []string{owner.folder() + secretsFolder + name}})
	return err
}
