package plugins

import (
	"bytes"
	"context"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"path"
	"strings"

	"golang.org/x/net/http/httpguts"

	"github.com/meshlite/meshlite/tool"
)

// A Spec says where a plugin's module is, and what the plugin may do.
type Spec struct {
	// Module is the module itself. Set either it or Path.
	Module []byte

	// Path is a .wasm file, a folder with a Go package to build, or an oci:// reference.
	// A file or folder is loaded again when it changes.
	Path string

	// SHA256 is the hexadecimal digest that the module must have. Empty accepts any.
	SHA256 string

	// Args are the command-line arguments of a module that is an MCP server.
	Args []string

	// Config holds values that the plugin can read. An MCP server gets them, and the
	// secrets that are not bound, as its environment.
	Config map[string]string

	// Secrets are like Config, but are kept out of logs and errors.
	Secrets map[string]Secret

	// Memory bounds each instance. Zero means the host's limit.
	Memory tool.Size

	Allow Allow

	// State backs Allow.State, and Tools backs Allow.Tools. If nil, they are refused.
	State State
	Tools Tools

	// Connect returns a source that speaks MCP to the servers that start starts. If nil,
	// a module that is an MCP server is refused.
	Connect func(start func(context.Context) (Pipes, error)) tool.Source
}

// Allow is what a plugin is granted. The zero value grants nothing.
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

// A Secret is a value that is kept out of logs and errors. In a configuration file, a
// string stands for a secret with only a Value.
type Secret struct {
	Value string `json:"value"`

	// Host and Header, if set, bind the secret: the plugin cannot read it, and it is sent as that
	// header in requests to that host. Unless Host is local or starts with "http://", only over HTTPS.
	Host   string `json:"host,omitempty"`
	Header string `json:"header,omitempty"`
}

// UnmarshalJSON reads an object, or a value alone.
func (s *Secret) UnmarshalJSON(data []byte) error {
	if !isObject(data) {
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

// Tools is a plugin's way to other tools. Whoever implements it enforces [Allow.Tools].
type Tools interface {
	// List returns the tools that the caller may use, with addresses as their names.
	List(ctx context.Context, caller *tool.Caller) []tool.Item

	// Call makes a call, and follows it to its final result.
	Call(ctx context.Context, call *tool.Call) (tool.Result, error)
}

// The sizes that WASM's 32-bit memory can have.
const (
	pageSize  = 64 * tool.KiB
	maxMemory = 4*tool.GiB - pageSize
)

func (s *Spec) check() error {
	if (len(s.Module) == 0) == (s.Path == "") {
		return errors.New("a plugin needs either a path or a module")
	}
	if digest, err := hex.DecodeString(s.pin()); s.SHA256 != "" && (err != nil || len(digest) != 32) {
		return fmt.Errorf("sha256 must be 64 hexadecimal digits, not %q", s.SHA256)
	}
	if s.Memory != 0 && s.Memory < pageSize {
		return fmt.Errorf("memory must be at least %s, not %s", pageSize, s.Memory)
	}
	for name, secret := range s.Secrets {
		if err := secret.check(); err != nil {
			return fmt.Errorf("the secret %q %w", name, err)
		}
	}
	for guest, host := range s.Allow.Paths {
		if dir, _ := splitFolderGrant(host); !path.IsAbs(guest) || dir == "" {
			return fmt.Errorf(`allow.paths must map an absolute path in the guest to a folder, as in "/data": "ro:./data", not %q: %q`, guest, host)
		}
	}
	return nil
}

func (s *Spec) pin() string { return strings.TrimPrefix(strings.ToLower(s.SHA256), "sha256:") }

func (s Secret) check() error {
	switch {
	case (s.Host == "") != (s.Header == ""):
		return errors.New("must have both a host and a header, or neither")
	case s.Header == "":
		return nil
	case !httpguts.ValidHeaderFieldName(s.Header):
		return fmt.Errorf("is bound to %q, which is not the name of a header", s.Header)
	case !httpguts.ValidHeaderFieldValue(s.Value):
		return errors.New("has a line break or another character that a header cannot hold")
	default:
		return nil
	}
}

func splitFolderGrant(grant string) (dir string, writable bool) {
	if dir, writable = strings.CutPrefix(grant, "rw:"); writable {
		return dir, true
	}
	return strings.TrimPrefix(grant, "ro:"), false
}
