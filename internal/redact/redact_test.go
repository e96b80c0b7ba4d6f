package redact

import (
	"cmp"
	"strings"
	"testing"
)

func TestEveryFormOfASecretIsRedacted(t *testing.T) {
	secrets := []string{"", "abc", "abcdef", "efgh", "a/b&c\"", "first line\nsecond line"}
	r := New(append(secrets, Words("Bearer 0123456789")...))
	for text, want := range map[string]string{
		"nothing to hide":         "nothing to hide",
		"abcdef, abc":             "[redacted], [redacted]",
		"abcabc":                  "[redacted][redacted]",
		"<abcdefgh>":              "<[redacted]>",
		"Bearer of 0123456789":    "Bearer of [redacted]",
		`?k=a%2Fb%26c%22`:         "?k=[redacted]",
		`{"k":"a/b\u0026c\""}`:    `{"k":"[redacted]"}`,
		`{"k":"a/b&c\""}`:         `{"k":"[redacted]"}`,
		"here is the second line": "here is the [redacted]",
	} {
		if got := r.Redact(text); got != want {
			t.Errorf("%q became %q, want %q", text, got, want)
		}
	}
}

func TestAnExcerptNeverShowsPartOfASecret(t *testing.T) {
	const text = "....SECRET...."
	r := New([]string{"SECRET"})
	for limit := range len(text) + 2 {
		got := r.Excerpt(text, limit)
		if strings.ContainsAny(got, "SECRET") || strings.HasSuffix(got, "…") != (limit < len(text)) {
			t.Errorf("with a limit of %d: %q", limit, got)
		}
	}
	if got := (Redactor{}).Excerpt("naïve", 3); got != "na\uFFFD…" {
		t.Errorf("a cut inside a character gave %q", got)
	}
}

func TestGuess(t *testing.T) {
	t.Parallel()
	for text, want := range map[string]string{
		"refused Bearer abc.12 again":                                       "refused Bearer [redacted] again",
		"GET /x?api_key=hunter2&page=3":                                     "GET /x?api_key=[redacted]&page=3",
		`{"password": "hunter2"}`:                                           `{"password": "[redacted]"}`,
		"postgres://ann:hunter2@db/x":                                       "postgres://ann:[redacted]db/x",
		"no such mlt_abcdefghij234567abcdefghij here":                       "no such [redacted] here",
		"a bearer token is needed for the key: internationalizations":       "",
		"no order 123e4567-e89b-12d3-a456-426614174000 in /srv/orders.json": "",
	} {
		if got := Guess(text); got != cmp.Or(want, text) {
			t.Errorf("%q became %q", text, got)
		}
	}
}
