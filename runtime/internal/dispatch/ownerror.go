package dispatch

import (
	"slices"
	"strings"

	"github.com/meshlite/meshlite/internal/redact"
	"github.com/meshlite/meshlite/tool"
)

// A secretHolder is a local source that knows secrets which its tools' errors might repeat. Plugins
// and models are not, since they redact their errors themselves.
type secretHolder interface {
	Secrets() []string
}

// credentialHeaders are those of a caller's headers that a source must not get into the journal.
var credentialHeaders = []string{"Authorization", "Proxy-Authorization", "Cookie"}

// OwnErrorText returns up to limit bytes from the start of a tool's own error, without the secrets
// of its source and its caller, or anything else that looks like one.
func (r *Record) OwnErrorText(limit int) string {
	var text string
	if r.RPCError != nil {
		text = r.RPCError.Message
	} else {
		text = tool.Result{JSON: r.Result}.Text()
	}

	var secrets []string
	if r.servedBy != nil {
		if holder, ok := r.servedBy.local.Source.(secretHolder); ok {
			secrets = slices.Clone(holder.Secrets())
		}
	}
	for name, values := range r.headers {
		isCredential := slices.Contains(credentialHeaders, name) || strings.HasSuffix(name, "-Key") || strings.HasSuffix(name, "-Token")
		if isCredential {
			secrets = append(secrets, redact.Words(strings.Join(values, " "))...)
		}
	}
	// The guess comes between two cuts, so that it reads little, and sees the whole of a key that the last one parts.
	text = redact.Guess(redact.New(secrets).Excerpt(text, 2*limit))
	return redact.Redactor{}.Excerpt(text, limit)
}
