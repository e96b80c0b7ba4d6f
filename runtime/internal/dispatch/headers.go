package dispatch

import (
	"slices"
	"strings"

	"github.com/meshlite/meshlite/tool"
)

// forwarded returns the caller's headers that the source asks for, and may have.
func (m *mount) forwarded(call *tool.Call) (kept map[string][]string) {
	trusted := m.trusted || call.Route.Hops > 0 // the node where the call entered has judged this source
	for _, pattern := range m.Settings.ForwardHeaders {
		for name, values := range call.Caller.Headers {
			if forwards(strings.ToLower(pattern), strings.ToLower(name), trusted) {
				if kept == nil {
					kept = map[string][]string{}
				}
				kept[name] = values
			}
		}
	}
	return kept
}

// forwards lets HTTP's own credentials travel only when they are named in full. A peer writes
// its own patterns, so one that is not trusted gets nothing by "*" or "x-*", and no header
// whose name suggests a secret.
func forwards(pattern, name string, trusted bool) bool {
	prefix, wild := strings.CutSuffix(pattern, "*")
	switch {
	case !strings.HasPrefix(name, prefix) || !wild && name != prefix:
		return false
	case trusted:
		return !wild || name != "authorization" && name != "proxy-authorization" && name != "cookie"
	default:
		secretWords := []string{"auth", "cookie", "key", "token", "secret", "pass", "session", "jwt", "credential", "signature", "assertion", "oidc", "cert"}
		return (!wild || len(prefix) > len("x-")) && !slices.ContainsFunc(secretWords, func(word string) bool { return strings.Contains(name, word) })
	}
}
