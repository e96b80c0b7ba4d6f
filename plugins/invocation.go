package plugins

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"log/slog"
	"slices"

	"github.com/meshlite/meshlite/plugins/internal/egress"
	"github.com/meshlite/meshlite/tool"
)

const maxProgressText = 2048

// An invocation is one use of an instance: starting it, describing it, or serving a call. All
// that a guest asks of the host goes through its methods, which check the grants. Those for
// the plugin's state are in state.go.
type invocation struct {
	ctx      context.Context
	plugin   *Plugin
	instance *instance
	call     *tool.Call // nil unless a call is being served

	// stateKey chooses the state and the cache of a keyed tool. It is empty for the plugin's one space.
	stateKey           string
	nestedCapabilities json.RawMessage // nil until questionCapabilities is called

	printed tool.Size // to standard output and standard error

	tx      Transaction // nil until the first state operation
	written tool.Size   // in tx
	// stateErr is the first failure of the store. It fails the call even if the guest ignores it,
	// since the guest may have taken a key for absent.
	stateErr error

	// catalogueChanged asks for the guest to be described again when its call has ended.
	catalogueChanged bool
}

type invocationKey struct{}

// invocationOf returns the invocation that a host function was called in.
func invocationOf(ctx context.Context) *invocation {
	return ctx.Value(invocationKey{}).(*invocation)
}

// checkpoint stops the guest, by a panic, if the invocation's context has ended.
func (inv *invocation) checkpoint() {
	if inv.ctx.Err() != nil {
		panic(tool.Interrupted(inv.ctx, tool.Unknown))
	}
}

// yield waits for the guest's next turn on a processor if that is due, and is then a checkpoint.
// The meter calls it as the guest computes. So must the host after it has worked for the guest,
// which takes no fuel.
func (inv *invocation) yield() {
	inst := inv.instance
	inst.turn.Tick(inv.ctx)
	inv.checkpoint()
	if inv.plugin.spec.Group == nil {
		return
	}
	if used := inst.turn.TakeComputed(); used > 0 {
		inv.stopOn(inst.chargeComputing(used, tool.Unknown))
	}
}

// checkInCall refuses a guest that is only starting or describing itself.
func (inv *invocation) checkInCall() error {
	if inv.call == nil {
		return tool.Errorf(tool.Denied, tool.NotRun, "outside a call, a plugin can only read its config and write to the log")
	}
	return nil
}

func (inv *invocation) config(name string) (value string, found bool) {
	value, found = inv.plugin.spec.Config[name]
	return value, found
}

func (inv *invocation) secret(name string) (string, error) {
	if err := inv.checkInCall(); err != nil {
		return "", err
	}
	secret, found := inv.plugin.spec.Secrets[name]
	if !found {
		return "", tool.Errorf(tool.Denied, tool.NotRun, "the plugin has no secret %.100q: add it to its secrets", name)
	}
	if secret.Host != "" {
		return "", tool.Errorf(tool.Denied, tool.NotRun,
			"the secret %q cannot be read: it is bound to %s, and is sent there as %s", name, secret.Host, secret.Header)
	}
	return secret.Value, nil
}

func (inv *invocation) fetch(request egress.Request) (*egress.Response, error) {
	if err := inv.checkInCall(); err != nil {
		return nil, err
	}
	inv.instance.turn.Pause()
	defer inv.instance.turn.Resume()
	return inv.plugin.httpClient.Do(inv.ctx, request)
}

func (inv *invocation) progress(done, total float64, text string) error {
	if err := inv.checkInCall(); err != nil {
		return err
	}
	if inv.isReplaying() {
		return nil
	}
	inv.call.Progress(done, total, inv.plugin.redactor.Excerpt(text, maxProgressText))
	return nil
}

// log writes to the host's log, and to the caller if it asked for logs. It takes one of MCP's
// levels, and treats any other as "info".
func (inv *invocation) log(level, text string) {
	if inv.isReplaying() {
		return
	}
	if tool.LogRank(level) < 0 {
		level = "info"
	}
	text = inv.plugin.guestLog.Print(slogLevel(level), "log", text)
	if inv.call != nil && inv.call.Caller.LogLevel != "" {
		params, _ := json.Marshal(map[string]string{"level": level, "logger": inv.plugin.name, "data": text}) // Strings always encode.
		inv.call.Notify(tool.Log, params)
	}
}

func slogLevel(mcpLevel string) slog.Level {
	switch mcpLevel {
	case "debug":
		return slog.LevelDebug
	case "info", "notice":
		return slog.LevelInfo
	case "warning":
		return slog.LevelWarn
	default:
		return slog.LevelError
	}
}

func (inv *invocation) checkToolsGrant() error {
	if inv.plugin.spec.Tools == nil {
		return tool.Errorf(tool.Denied, tool.NotRun, "the plugin may not use other tools: add patterns to its allow.tools")
	}
	return inv.checkInCall()
}

func (inv *invocation) listTools() ([]tool.Item, error) {
	if err := cmp.Or(inv.checkToolsGrant(), inv.plugin.checkToolsKept()); err != nil {
		return nil, err
	}
	caller := tool.Caller{Identity: inv.plugin.Identity(), OnBehalfOf: new(inv.call.Caller.Principal())}
	return inv.plugin.spec.Tools.List(inv.ctx, &caller), nil
}

func (p *Plugin) toolIsGranted(address string) bool {
	return slices.ContainsFunc(p.spec.Allow.Tools, func(pattern string) bool { return tool.Match(pattern, address) })
}

// questionCapabilities returns the capabilities that let a nested call ask the client. Others,
// such as tasks, would change what kind of result it gives.
func (inv *invocation) questionCapabilities() json.RawMessage {
	if inv.nestedCapabilities != nil {
		return inv.nestedCapabilities
	}
	var kept struct {
		Elicitation json.RawMessage `json:"elicitation,omitempty"`
		Sampling    json.RawMessage `json:"sampling,omitempty"`
		Roots       json.RawMessage `json:"roots,omitempty"`
	}
	if err := json.Unmarshal(inv.call.Caller.Capabilities, &kept); err != nil {
		return nil
	}
	inv.nestedCapabilities, _ = json.Marshal(kept) // It has just been parsed.
	return inv.nestedCapabilities
}

func isObject(value json.RawMessage) bool {
	return bytes.HasPrefix(bytes.TrimSpace(value), []byte("{")) && json.Valid(value)
}
