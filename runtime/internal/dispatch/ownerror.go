package dispatch

import (
	"slices"
	"strings"

	"github.com/meshlite/meshlite/internal/redact"
	"github.com/meshlite/meshlite/tool"
)

// maxCollectedSecrets bounds what a call keeps of the secrets of the calls nested in it.
const maxCollectedSecrets = 1024

// CollectSecrets implements [redact.Collector]. The calls that this one is nested in learn them too,
// since they may pass its error on.
func (a *activeCall) CollectSecrets(secrets []string) {
	a.mu.Lock()
	if a.secrets == nil {
		a.secrets = new([]string)
	}
	for _, secret := range secrets {
		if len(*a.secrets) < maxCollectedSecrets && !slices.Contains(*a.secrets, secret) {
			*a.secrets = append(*a.secrets, secret)
		}
	}
	a.mu.Unlock()
	redact.Report(a.parent, secrets)
}

func (a *activeCall) collectedSecrets() []string {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.secrets == nil {
		return nil
	}
	return slices.Clip(*a.secrets)
}

// credentialHeaders are those of a caller's headers that a source must not get into the journal.
var credentialHeaders = []string{"Authorization", "Proxy-Authorization", "Cookie"}

// OwnErrorText returns up to limit bytes from the start of a tool's own error, without the secrets
// that its source has reported, its caller's credentials, or anything else that looks like one.
func (r *Record) OwnErrorText(limit int) string {
	var text string
	if r.RPCError != nil {
		text = r.RPCError.Message
	} else {
		text = tool.Result{JSON: r.Result}.Text()
	}

	secrets := r.secrets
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
