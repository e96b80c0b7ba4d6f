// Package jsweb does the work behind the web's globals that the JavaScript engine lacks.
// Each function takes the arguments of a guest's call, and its result depends on nothing else.
package jsweb

import (
	"bytes"
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strings"

	"github.com/nlnwa/whatwg-url/url"

	"github.com/meshlite/meshlite/plugins/internal/quickjs"
)

// Nothing can interrupt the parser, and its time grows with the square of an authority's length, and
// with the length of a URL for each segment of its path. These keep it to tens of milliseconds.
const (
	maxURL       = 64 << 10
	maxAuthority = 2 << 10
	maxPathCost  = 16 << 20
)

var (
	errLongURL = &quickjs.Error{Code: "ERR_INVALID_URL", Message: "the URL is too long to parse"}

	// authorityPattern matches at least the scheme and the authority of any URL.
	authorityPattern = regexp.MustCompile(`^[^/\\?#]*[/\\\t\n\r]*[^/?#]*`)
	// dataPattern matches a data URL, which has neither an authority nor segments.
	dataPattern = regexp.MustCompile(`^data:[\w;,]`)
)

var urlSetters = map[string]func(*url.Url, string){
	"protocol": (*url.Url).SetProtocol,
	"username": (*url.Url).SetUsername,
	"password": (*url.Url).SetPassword,
	"host":     (*url.Url).SetHost,
	"hostname": (*url.Url).SetHostname,
	"port":     (*url.Url).SetPort,
	"pathname": (*url.Url).SetPathname,
	"search":   (*url.Url).SetSearch,
	"hash":     (*url.Url).SetHash,
}

// ParseURL takes a URL and an optional base. It returns the parts, or none if either is not valid.
func ParseURL(arguments quickjs.Value) (quickjs.Value, error) {
	input, base := arguments.At(0), arguments.At(1)
	if tooLong(input.Bytes) || tooLong(base.Bytes) {
		return quickjs.Value{}, errLongURL
	}
	if base.Kind == quickjs.KindUndefined {
		return partsOf(url.Parse(input.String())), nil
	}
	parsedBase, err := url.Parse(base.String())
	if err != nil {
		return partsOf(nil, err), nil
	}
	return partsOf(parsedBase.Parse(input.String())), nil
}

// ChangeURL takes a URL, the name of a part and its new value. It returns the parts.
func ChangeURL(arguments quickjs.Value) (quickjs.Value, error) {
	href, name, value := arguments.At(0), arguments.At(1), arguments.At(2)
	// After a question mark, the value is not taken for an authority.
	checked := value.Bytes
	if !strings.HasPrefix(name.String(), "host") {
		checked = slices.Concat([]byte("?"), checked[:min(len(checked), maxURL)])
	}
	if tooLong(href.Bytes) || tooLong(checked) {
		return quickjs.Value{}, errLongURL
	}
	set, found := urlSetters[name.String()]
	if !found {
		return quickjs.Value{}, fmt.Errorf("the %.40s of a URL cannot be set", name)
	}
	parsed, err := url.Parse(href.String())
	if err != nil {
		return quickjs.Value{}, err
	}
	set(parsed, value.String())
	return partsOf(parsed, nil), nil
}

func tooLong(text []byte) bool {
	switch {
	case len(text) > maxURL:
		return true
	case dataPattern.Match(text):
		return false
	default:
		segments := bytes.Count(text, []byte("/")) + bytes.Count(text, []byte(`\`))
		return int64(segments)*int64(len(text)) > maxPathCost || len(authorityPattern.Find(text)) > maxAuthority
	}
}

// partsOf lists the parts in the order that plugins/js/web/url.ts expects.
func partsOf(u *url.Url, err error) quickjs.Value {
	parts := quickjs.List()
	if err != nil {
		return parts
	}
	for _, part := range []string{
		u.String(), originOf(u), u.Protocol(), u.Username(), u.Password(),
		u.Host(), u.Hostname(), u.Port(), u.Pathname(), u.Search(), u.Hash(),
	} {
		parts.List = append(parts.List, quickjs.String(part))
	}
	return parts
}

func originOf(u *url.Url) string {
	switch u.Scheme() {
	case "http", "https", "ws", "wss", "ftp":
		return u.Protocol() + "//" + u.Host()
	case "blob":
		inner, err := url.Parse(u.Pathname())
		if err == nil && (inner.Scheme() == "http" || inner.Scheme() == "https") {
			return originOf(inner)
		}
	}
	return "null"
}

// StatusText takes an HTTP status, and returns its usual phrase.
func StatusText(arguments quickjs.Value) (quickjs.Value, error) {
	return quickjs.String(http.StatusText(int(arguments.At(0).Number))), nil
}
