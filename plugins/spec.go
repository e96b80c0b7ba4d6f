package plugins

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	"golang.org/x/net/http/httpguts"

	"github.com/meshlite/meshlite/internal/redact"
	"github.com/meshlite/meshlite/plugins/internal/egress"
	"github.com/meshlite/meshlite/tool"
)

// The least and the most that WASM's 32-bit memory can hold.
const (
	pageSize  = 64 * tool.KiB
	maxMemory = 4*tool.GiB - pageSize
)

// A Spec says where a plugin's module is, and what the plugin may do. Only Path, Module or Fetch
// is required. The plugin keeps the Spec's maps and slices, so do not change them afterwards.
type Spec struct {
	// Path is a .wasm file, a folder with a Go package to build, an oci:// reference, or a
	// JavaScript or TypeScript file or project, which needs [Options.Bundler].
	// A file or folder is loaded again when it changes.
	Path string

	// Module is the module itself, in place of Path.
	Module []byte

	// Fetch returns the module, in place of Path and Module, and needs SHA256. It is called only
	// when the disk cache lacks the module. If that turns out not to be a plugin, it is not kept there.
	Fetch func(context.Context) ([]byte, error)

	// SHA256 is the hexadecimal digest that the module must have. Empty accepts any.
	SHA256 string

	// Args are the command-line arguments of a module that is an MCP server.
	Args []string

	// Config holds values that the plugin can read. An MCP server gets them, and the
	// secrets that are not bound to a host, as its environment.
	Config map[string]string

	// Secrets are like Config, but are kept out of logs and errors, and can be bound to a host.
	Secrets map[string]Secret

	// Model names the source whose chat tool answers when the guest asks a model. Empty means
	// the client, or else the only model that [Spec.Tools] lists for the plugin.
	Model string

	// Memory bounds each instance. Zero means the host's Limits.PluginMemory.
	Memory tool.Size

	// Fresh gives each call a new instance, so that nothing of one call is in memory for the next.
	Fresh bool

	// Allow is what the plugin is granted. The zero value grants nothing.
	Allow Allow

	// Group is nil, or a group of the plugin's host whose limits it shares.
	Group *Group

	// State stores the keys of a plugin that has [Allow.State]. If it is nil, the plugin
	// has neither state nor a cache.
	State State

	// Tools serves the plugin's calls of other tools. If it is nil, they are refused.
	Tools Tools

	// Connect supplies the MCP client for a module that is a stdio MCP server. It returns a
	// source whose Run calls start, speaks MCP over the [Pipes], and at the end stops them.
	// The server runs until then, or until start's context ends. If Connect is nil, such
	// modules are refused.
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

// A Secret is a value that a plugin may use, and that is kept out of logs and errors.
// In JSON, a string stands for a secret with only a Value.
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
	decoder.DisallowUnknownFields() // A misspelt binding would leave the secret readable.
	return decoder.Decode((*fields)(s))
}

// String hides the value.
func (Secret) String() string { return redact.Placeholder }

// GoString hides the value.
func (s Secret) GoString() string { return s.String() }

// Tools is a plugin's way to other tools. It must be safe for concurrent use.
//
// The host passes on every request, so the implementation must enforce [Allow.Tools].
// The caller is the plugin, under [Plugin.Identity].
type Tools interface {
	// List returns the tools that the caller may use, with addresses as their names.
	List(ctx context.Context, caller *tool.Caller) []tool.Item

	// Call makes a call, and follows it to its final result. A tool that the caller may not
	// use fails as [tool.NotFound].
	//
	// If the call reaches a plugin, its [tool.Route] must say how deeply it is nested, and
	// whether any call around it is Locked. That keeps nested calls from deadlock.
	Call(ctx context.Context, call *tool.Call) (tool.Result, error)
}

// Check reports what is wrong with the spec, without loading anything.
func (s Spec) Check() error {
	hasModule := len(s.Module) > 0
	hasPath := s.Path != ""
	switch {
	case s.Fetch == nil && hasModule == hasPath:
		return errors.New("a plugin needs either a path or a module")
	case s.Fetch != nil && (hasModule || hasPath || s.SHA256 == ""):
		return errors.New("a plugin that is fetched needs a sha256, and neither a path nor a module")
	}
	if s.SHA256 != "" {
		digest, err := hex.DecodeString(s.pinnedDigest())
		if err != nil || len(digest) != sha256.Size {
			return fmt.Errorf("sha256 must be 64 hexadecimal digits, not %q", s.SHA256)
		}
	}
	if s.Memory != 0 && s.Memory < pageSize {
		return fmt.Errorf("memory must be at least %s, not %s", pageSize, s.Memory)
	}
	if s.Model != "" {
		for part := range strings.SplitSeq(s.Model, "/") {
			if err := tool.CheckName(part); err != nil || strings.Count(s.Model, "/") > 1 {
				return fmt.Errorf(`model must be the name of a model, as in "fast" or "hub/fast", not %q`, s.Model)
			}
		}
	}
	for name, secret := range s.Secrets {
		if err := secret.check(); err != nil {
			return fmt.Errorf("the secret %q %w", name, err)
		}
	}
	for guestPath, grant := range s.Allow.Paths {
		dir, _ := splitFolderGrant(grant)
		if !path.IsAbs(guestPath) || dir == "" {
			return fmt.Errorf(`allow.paths must map an absolute path in the guest to a folder, as in "/data": "ro:./data", not %q: %q`, guestPath, grant)
		}
	}
	// Making a client parses the hosts, and opens nothing.
	_, err := egress.New(egress.Options{Hosts: s.Allow.Hosts, Bindings: s.boundSecrets()})
	return err
}

// pinnedDigest returns SHA256 in the form that [digestOf] gives.
func (s Spec) pinnedDigest() string {
	return strings.TrimPrefix(strings.ToLower(s.SHA256), "sha256:")
}

func (s Spec) boundSecrets() []egress.Binding {
	var bound []egress.Binding
	for _, name := range slices.Sorted(maps.Keys(s.Secrets)) {
		if secret := s.Secrets[name]; secret.Host != "" {
			bound = append(bound, egress.Binding{Host: secret.Host, Header: secret.Header, Value: secret.Value})
		}
	}
	return bound
}

// redactor returns a redactor for the secrets and their words, such as the token in "Bearer TOKEN".
func (s Spec) redactor() redact.Redactor {
	var values []string
	for _, secret := range s.Secrets {
		values = append(values, secret.Value)
		values = append(values, redact.Words(secret.Value)...)
	}
	return redact.New(values)
}

// check's error continues a sentence that names the secret.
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

// splitFolderGrant parses a value of [Allow.Paths].
func splitFolderGrant(grant string) (dir string, writable bool) {
	if dir, ok := strings.CutPrefix(grant, "rw:"); ok {
		return dir, true
	}
	return strings.TrimPrefix(grant, "ro:"), false
}
