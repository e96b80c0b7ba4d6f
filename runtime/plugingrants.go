package runtime

import (
	"bytes"
	"encoding/json"
)

// Allow is what a [Plugin] is granted. The zero value grants nothing.
type Allow struct {
	// State grants the plugin's own key-value space, and its cache.
	State bool `json:"state,omitempty"`

	// Hosts grants HTTP to names such as "api.example.com", "*.example.com" or "*", each
	// with an optional scheme and port. A loopback, private or link-local address is reached
	// only if it is listed too: as an address, as a range, or as "localhost".
	Hosts []string `json:"hosts,omitempty"`

	// Paths maps a folder as the guest sees it to "ro:FOLDER" or "rw:FOLDER" on the host.
	// With neither prefix, the folder is read-only.
	Paths map[string]string `json:"paths,omitempty"`

	// Tools has patterns of the addresses that the plugin may list and call.
	Tools []string `json:"tools,omitempty"`
}

// A Secret is a value that a [Plugin] may use, and that is kept out of logs and errors.
// In a configuration file, a string stands for a secret with only a Value.
type Secret struct {
	// Value is the secret itself. A bound one is its header's whole value, such as "Bearer abc".
	Value string `json:"value"`

	// Host and Header, if set, bind the secret: the plugin cannot read it, and it is sent as that
	// header in requests to that host. Unless Host is local or starts with "http://", only over HTTPS.
	Host   string `json:"host,omitempty"`
	Header string `json:"header,omitempty"`
}

// UnmarshalJSON reads an object, or a value alone.
func (s *Secret) UnmarshalJSON(data []byte) error {
	if !bytes.HasPrefix(bytes.TrimSpace(data), []byte("{")) {
		*s = Secret{}
		return json.Unmarshal(data, &s.Value)
	}
	type fields Secret
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.DisallowUnknownFields() // a misspelt binding would leave the secret readable
	return decoder.Decode((*fields)(s))
}

// String hides the value.
func (Secret) String() string { return "[redacted]" }

// GoString hides the value.
func (s Secret) GoString() string { return s.String() }
