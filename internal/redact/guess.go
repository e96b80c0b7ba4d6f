package redact

import (
	"regexp"
	"strings"
	"sync"
)

// minRandomRun is the shortest run of letters and digits that is taken for part of a key.
const minRandomRun = 20

var guessPatterns = sync.OnceValues(func() (labelled, word *regexp.Regexp) {
	// The first group that matches is the label, which stays.
	labelled = regexp.MustCompile(`(?i)(\b(?:bearer|basic) )[\w.~+/=-]*[\d_=][\w.~+/=-]*` +
		`|((?:key|token|secret|password|passwd)"?(?:=|": ?"))[^\s"&,;]+` +
		`|(://[^\s/:@]*:)[^\s/@]+@`)
	return labelled, regexp.MustCompile(`[\w.-]+`)
})

// Guess returns text without what looks like a credential, for when its secrets are not all known:
// the value after "Bearer" or "token=", a URL's password, and any word with a long random part.
func Guess(text string) string {
	labelled, word := guessPatterns()
	text = labelled.ReplaceAllString(text, "$1$2$3"+Placeholder)
	return word.ReplaceAllStringFunc(text, func(word string) string {
		for run := range strings.FieldsFuncSeq(word, func(r rune) bool { return r == '.' || r == '-' || r == '_' }) {
			if len(run) >= minRandomRun && strings.ContainsAny(run, "0123456789") {
				return Placeholder
			}
		}
		return word
	})
}
