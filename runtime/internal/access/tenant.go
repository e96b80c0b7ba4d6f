package access

import (
	"strings"

	"github.com/meshlite/meshlite/tool"
)

const tenantPrefix = "tenant:"

// TenantIdentity returns the identity under which a tenant calls what its host shares with it.
func TenantIdentity(name string) tool.Identity { return tool.Identity(tenantPrefix + name) }

// IsTenant reports whether a caller is a tenant at its host. The identity alone does not show that,
// since a program may give its own clients any identity.
func IsTenant(caller *tool.Caller) bool {
	if caller.Tenant == "" {
		return false
	}
	name, found := strings.CutPrefix(string(caller.Identity), tenantPrefix)
	return found && name == caller.Tenant
}

// A Share has the patterns of the host's addresses that a tenant may use.
type Share []string

// NewShare normalizes the patterns as those of a rule are.
func NewShare(list []string) Share { return Share(newPatterns(list)) }

// Match reports whether an address is shared.
func (s Share) Match(address string) bool { return patterns(s).match(address) }
