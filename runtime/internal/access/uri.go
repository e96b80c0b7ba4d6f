package access

import (
	"encoding/hex"
	"regexp"
	"strings"
)

var (
	percentEscape = regexp.MustCompile(`%[0-9A-Fa-f]{2}`)
	uriStart      = regexp.MustCompile(`^[^/]*://`)
	idleSegments  = regexp.MustCompile(`/(\.?/)+`)
)

// PlainURI spells a URI as the most forgiving server would read it, so that no other spelling
// can dodge a rule: decoded, its scheme in lower case, and without empty or "." segments.
func PlainURI(uri string) string {
	uri = percentEscape.ReplaceAllStringFunc(uri, func(escape string) string {
		plain, _ := hex.DecodeString(escape[1:]) // the pattern admits nothing else
		return string(plain)
	})
	uri = strings.ReplaceAll(uri, `\`, "/")
	start := uriStart.FindString(uri)
	return strings.ToLower(start) + idleSegments.ReplaceAllString(uri[len(start):], "/")
}

// plainPattern spells the URI in a pattern, if it has one, as an address does.
func plainPattern(pattern string) string {
	colon := strings.Index(pattern, ":/")
	if colon < 0 {
		return pattern
	}
	start := strings.LastIndexByte(pattern[:colon], '/') + 1
	return pattern[:start] + strings.ReplaceAll(PlainURI(pattern[start:]), "/", "%2F")
}
