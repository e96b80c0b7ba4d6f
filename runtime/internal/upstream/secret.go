package upstream

import (
	"errors"
	"net/url"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/meshlite/meshlite/internal/rawjson"
	"github.com/meshlite/meshlite/internal/redact"
	"github.com/meshlite/meshlite/runtime/internal/upstream/child"
	"github.com/meshlite/meshlite/tool"
)

const (
	// minSecret is the shortest text that is redacted. Shorter ones would garble messages.
	minSecret = 4
	// minUnnamedSecret is the shortest value that is taken for a secret when its name does not
	// suggest one. Most shorter values are words such as "debug".
	minUnnamedSecret = 8

	// excerptSize is how many bytes of a server's output an error or a log quotes.
	excerptSize = 300
)

// secrets keeps what may be secret in a source's configuration out of its errors and logs.
type secrets struct {
	redact.Redactor
	texts []string
}

func newSecrets(texts []string) secrets {
	texts = slices.DeleteFunc(slices.Clone(texts), func(text string) bool { return len(text) < minSecret })
	return secrets{Redactor: redact.New(texts), texts: texts}
}

// forResponse returns the secrets to keep out of the quote of one HTTP response: these, and those
// of its request. A server may have escaped a configured one twice, as in JSON within a JSON
// string, so their escaped forms count as secrets of their own.
func (s secrets) forResponse(ofRequest []string) secrets {
	texts := slices.Clone(ofRequest)
	for _, text := range s.texts {
		quoted := rawjson.Quote(text)
		texts = append(texts, text, string(quoted[1:len(quoted)-1]), url.QueryEscape(text))
	}
	return newSecrets(texts)
}

// excerpt returns the start of data, redacted and on one line, with an ellipsis if there is more.
func (s secrets) excerpt(data []byte) string {
	// The data may be large, and only this much of it bears on the excerpt.
	head := data[:min(len(data), excerptSize+s.Longest()+1)]
	text := s.Excerpt(string(head), excerptSize)
	ellipsis := ""
	if len(head) > excerptSize && strings.HasSuffix(text, "…") {
		ellipsis = "…"
	}
	text = strings.TrimSuffix(text, ellipsis)
	text = strings.ReplaceAll(text, "\uFFFD", "") // Bytes that are not UTF-8 are left out.
	return strings.Join(strings.Fields(text), " ") + ellipsis
}

// redactError returns err, or if its message holds a secret, a redacted copy. Of its causes,
// that keeps only the need for a login.
func (s secrets) redactError(err error) error {
	message := messageOf(err)
	redacted := s.Redact(message)
	if redacted == message {
		return err
	}
	if failure, ok := errors.AsType[*tool.Error](err); ok {
		return &tool.Error{Code: failure.Code, Outcome: failure.Outcome, Message: redacted, RetryAfter: failure.RetryAfter, Cause: loginNeeded(err)}
	}
	return errors.New(redacted)
}

var secretNamePattern = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`(?i)key|token|secret|pass|pwd|auth|cred|cookie|sig`)
})

// IsSecretName reports whether the name of a variable, header, parameter or flag suggests a secret.
func IsSecretName(name string) bool { return secretNamePattern().MatchString(name) }

// secretsOfValue returns what to hide of a variable, a header or a query parameter.
func secretsOfValue(name, value string) (found []string) {
	if len(value) >= minUnnamedSecret || IsSecretName(name) {
		found = append(found, value)
	}
	// In a value such as "Bearer TOKEN", the token is a secret by itself.
	scheme, credentials, hasScheme := strings.Cut(value, " ")
	if hasScheme && (IsSecretName(name) || strings.EqualFold(scheme, "bearer")) {
		found = append(found, credentials)
	}
	return append(found, secretsOfURL(value)...)
}

// secretsOfURL returns the credentials and query values in text, if it is a URL.
func secretsOfURL(text string) (found []string) {
	parsed, err := url.Parse(text)
	if err != nil || parsed.Host == "" {
		return nil
	}
	if password, has := parsed.User.Password(); has {
		found = append(found, parsed.User.String(), password)
	} else if parsed.User != nil {
		found = append(found, parsed.User.Username())
	}
	for name, values := range parsed.Query() {
		for _, value := range values {
			found = append(found, secretsOfValue(name, value)...)
		}
	}
	return found
}

// secretsOfArguments returns the values of flags such as --token, and the credentials in URLs.
func secretsOfArguments(args []string) (found []string) {
	isFlag := func(arg string) bool { return strings.HasPrefix(arg, "-") }
	for i, arg := range args {
		found = append(found, secretsOfURL(arg)...)
		separator := strings.IndexAny(arg, "=:")
		valueFollows := i+1 < len(args) && !isFlag(args[i+1])
		switch {
		case separator > 0 && IsSecretName(arg[:separator]): // As in --token=VALUE or "Authorization: VALUE".
			value := strings.TrimSpace(arg[separator+1:])
			found = append(found, secretsOfValue(arg[:separator], value)...)
		case isFlag(arg) && IsSecretName(arg) && valueFollows: // As in --token VALUE.
			found = append(found, args[i+1])
		}
	}
	return found
}

// secretsOfVariables returns the values that were configured, and those inherited that look secret.
func secretsOfVariables(variables []child.Variable) (found []string) {
	for _, v := range variables {
		looksSecret := len(v.Value) >= minUnnamedSecret && IsSecretName(v.Name) && !filepath.IsAbs(v.Value)
		if v.Private || looksSecret {
			found = append(found, secretsOfValue(v.Name, v.Value)...)
		} else {
			found = append(found, secretsOfURL(v.Value)...)
		}
	}
	return found
}
