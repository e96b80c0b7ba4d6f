package wire

import (
	"encoding/base64"
	"strings"
)

// HTTP headers, under their canonical names.
const (
	HeaderVersion = "Mcp-Protocol-Version"
	HeaderSession = "Mcp-Session-Id"
	HeaderMethod  = "Mcp-Method"
	HeaderName    = "Mcp-Name"
	// HeaderParam starts the name of a header that mirrors an argument.
	HeaderParam       = "Mcp-Param-"
	HeaderLastEventID = "Last-Event-Id"
	// HeaderTimeout is the time that remains for a call, in seconds.
	HeaderTimeout = "X-Mesh-Timeout"

	HeaderTraceParent = "Traceparent"
	HeaderTraceState  = "Tracestate"
	HeaderBaggage     = "Baggage"
)

const base64Prefix, base64Suffix = "=?base64?", "?="

// EncodeHeader returns text as the value of an Mcp-Name or Mcp-Param header.
func EncodeHeader(text string) string {
	if _, marked := cutMarkers(text); !marked && isPlain(text) && strings.Trim(text, " \t") == text {
		return text
	}
	return base64Prefix + base64.StdEncoding.EncodeToString([]byte(text)) + base64Suffix
}

// DecodeHeader reverses [EncodeHeader]. It reports false if value is malformed.
func DecodeHeader(value string) (string, bool) {
	encoded, marked := cutMarkers(value)
	if !marked {
		return value, isPlain(value)
	}
	text, err := base64.StdEncoding.Strict().DecodeString(encoded)
	return string(text), err == nil
}

func cutMarkers(value string) (string, bool) {
	if rest, ok := strings.CutPrefix(value, base64Prefix); ok {
		return strings.CutSuffix(rest, base64Suffix)
	}
	return value, false
}

func isPlain(text string) bool {
	return !strings.ContainsFunc(text, func(r rune) bool { return r > '~' || r < ' ' && r != '\t' })
}

// IsHeaderName reports whether name is an HTTP token.
func IsHeaderName(name string) bool {
	return name != "" && !strings.ContainsFunc(name, func(r rune) bool {
		return r <= ' ' || r > '~' || strings.ContainsRune(`"(),/:;<=>?@[\]{}`, r)
	})
}
