package credentials

// This file reads and replaces ${caller:NAME} in a server's description.

import (
	"fmt"
	"regexp"
	"slices"
)

const nameRule = `a name has up to 128 letters, digits, "_", "-" and "."`

var (
	secretName = regexp.MustCompile(`^[\w.-]{1,128}$`)
	// reference also matches one that is malformed, so that no server is sent that as it is.
	reference = regexp.MustCompile(`\$\{caller:([^}]*)(\}?)`)
)

// References returns the names of the secrets that texts refer to, sorted and each once.
func References(texts []string) ([]string, error) {
	var names []string
	for _, text := range texts {
		for _, match := range reference.FindAllStringSubmatch(text, -1) {
			if !secretName.MatchString(match[1]) || match[2] == "" {
				return nil, fmt.Errorf("a caller's secret is written ${caller:NAME}, with no default, and %s", nameRule)
			}
			names = append(names, match[1])
		}
	}
	slices.Sort(names)
	return slices.Compact(names), nil
}

// Expand returns a copy of values with the secrets in the place of their references.
// What a secret holds is not expanded again.
func Expand(values, secrets map[string]string) map[string]string {
	expanded := make(map[string]string, len(values))
	for key, value := range values {
		expanded[key] = reference.ReplaceAllStringFunc(value, func(match string) string {
			return secrets[reference.FindStringSubmatch(match)[1]]
		})
	}
	return expanded
}
