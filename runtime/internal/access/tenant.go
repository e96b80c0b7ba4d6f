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

// NameTenantsPrincipal notes, in a tenant at its host, which of the tenant's identities a call is for.
// It goes in front of the origin, where no rule or rate of the host's sees it.
func NameTenantsPrincipal(caller *tool.Caller, principal tool.Identity) {
	caller.Origin = string(principal) + "\x00" + caller.Origin
}

// TenantsPrincipal returns what [NameTenantsPrincipal] has noted.
func TenantsPrincipal(caller *tool.Caller) tool.Identity {
	principal, _, _ := strings.Cut(caller.Origin, "\x00")
	return tool.Identity(principal)
}

// A Share has the patterns of the host's addresses that a tenant may use.
type Share []string

// NewShare normalizes the patterns as those of a rule are.
func NewShare(list []string) Share { return Share(newPatterns(list)) }

// Match reports whether an address is shared.
func (s Share) Match(address string) bool { return patterns(s).match(address) }
