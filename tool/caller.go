package tool

import (
	"encoding/json"
	"strings"
)

// Identity says who makes a call: [Program], [Local], "token:NAME", "user:SUBJECT",
// "peer:NAME", "plugin:NAME" or "tenant:NAME". The empty identity may use nothing.
type Identity string

const (
	// Program is the embedding program, or the owner of the node at its command line.
	Program Identity = "program"
	// Local is a client of a node that requires no credentials.
	Local Identity = "local"
)

// Kind returns the part before the colon, such as "token".
func (id Identity) Kind() string {
	kind, _, _ := strings.Cut(string(id), ":")
	return kind
}

// A Caller is who makes a call, and what that client can do.
type Caller struct {
	Identity Identity

	// Groups are matched by "group:NAME" in access rules.
	Groups []string

	// Tenant names the tenant that the identity belongs to. It is empty for the node's own callers.
	Tenant string

	// OnBehalfOf is who began the work that this call is a part of, as when a plugin calls a tool
	// for a client. It is nil if that is the caller itself, and is read-only. It grants nothing.
	OnBehalfOf *Principal

	// Origin tells apart the callers behind one identity. For a peer it is the
	// peer's key, then the owner that the peer reported.
	Origin string

	// Client names one connection or MCP session, and is empty for a stateless client.
	Client string

	// Dir is the working folder of an editor on this machine. It does not cross peer links.
	Dir string

	// Capabilities and Info are MCP's ClientCapabilities and Implementation, or nil.
	Capabilities json.RawMessage
	Info         json.RawMessage

	// RootsVersion counts the changes to its roots that the client has announced.
	RootsVersion int

	// LogLevel is the lowest MCP log level that the caller wants. Empty means no logs.
	LogLevel string

	// Headers are the caller's HTTP headers under canonical names, and are read-only.
	// A source receives only those that its ForwardHeaders setting names.
	Headers map[string][]string
}

// A Principal is whom a call is made for. Rates, budgets, credentials and the journal go by it.
type Principal struct {
	Identity Identity `json:"identity"`
	Groups   []string `json:"groups,omitempty"`
	// Tenant names the tenant that the identity belongs to, which need not be the caller's: a
	// plugin of the node's own may work for a tenant.
	Tenant string `json:"tenant,omitempty"`
}

// Principal returns whom the call is made for: OnBehalfOf, or else the caller itself.
func (c *Caller) Principal() Principal {
	if c.OnBehalfOf != nil {
		return *c.OnBehalfOf
	}
	return Principal{Identity: c.Identity, Groups: c.Groups, Tenant: c.Tenant}
}

// Owner names whom the caller's tasks, idempotency keys and request states belong to. A plugin is
// another owner for each identity that it works for, except the program, so that what it got for
// one does not reach the next.
func (c *Caller) Owner() string {
	owner := string(c.Identity)
	if c.Origin != "" {
		owner += "\x00" + c.Origin
	}
	worksForOther := c.OnBehalfOf != nil && c.OnBehalfOf.Identity != c.Identity && c.OnBehalfOf.Identity != Program
	if worksForOther && c.Identity.Kind() == "plugin" {
		owner += "\x00" + string(c.OnBehalfOf.Identity)
	}
	return owner
}
