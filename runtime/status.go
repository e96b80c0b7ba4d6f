package runtime

import (
	"time"

	"github.com/meshlite/meshlite/tool"
)

// Status is a node at one moment.
type Status struct {
	Name     string    `json:"name"`
	Started  time.Time `json:"started"`
	Draining bool      `json:"draining,omitempty"`
	// StoreError is why the node's own file takes no writes, and SharedStoreError why the store
	// that replicas share cannot be read. Each is empty while all is well.
	StoreError       string `json:"storeError,omitempty"`
	SharedStoreError string `json:"sharedStoreError,omitempty"`
	// InFlight counts running calls and subscriptions, and Tasks the unfinished tasks that run here.
	InFlight int `json:"inFlight"`
	Tasks    int `json:"tasks"`
	// Subscriptions is the part of InFlight that a stop ends at once, and does not wait for.
	Subscriptions int `json:"subscriptions,omitempty"`
	// Buffered is the bytes that transports hold for calls.
	Buffered tool.Size `json:"buffered"`
	// Sources has the local sources, then the peers'.
	Sources []SourceStatus `json:"sources"`
	// Schedules are in the order of their names.
	Schedules []ScheduleStatus `json:"schedules,omitempty"`
}

// SourceState is where a source is in its life. Later releases may add states.
type SourceState string

// The states. A peer's source is starting, ready or down.
const (
	SourceStarting SourceState = "starting"
	SourceReady    SourceState = "ready"
	// SourceIdle is a server on demand that is not running. It is listed, and a call starts it.
	SourceIdle SourceState = "idle"
	// SourceBackoff is the wait between a death and the next start.
	SourceBackoff SourceState = "backoff"
	// SourceFailed cannot start as it is, and is tried again only when it changes or is restarted.
	SourceFailed SourceState = "failed"
	// SourceStopping has been removed, and is finishing its calls.
	SourceStopping SourceState = "stopping"
	SourceStopped  SourceState = "stopped"
	SourceDisabled SourceState = "disabled"
	SourceDown     SourceState = "down"
)

// SourceStatus is one source at one moment.
type SourceStatus struct {
	Name string `json:"name"`
	// Node is empty for a local source.
	Node string `json:"node,omitempty"`
	// Kind is "go", "plugin", "model", "stdio", "http", "mcp", "custom" or "peer". In a tenant's status, what
	// its host shares is "shared".
	Kind  string      `json:"kind"`
	State SourceState `json:"state"`
	Since time.Time   `json:"since,omitzero"`
	// Error is why the source last died, and stays after it has recovered. ErrorAt is when.
	Error   string    `json:"error,omitempty"`
	ErrorAt time.Time `json:"errorAt,omitzero"`
	// Stderr is the end of what a child process wrote there.
	Stderr string `json:"stderr,omitempty"`
	// Notes say what was repaired or withheld, and which tools a model's API may refuse.
	Notes     []string `json:"notes,omitempty"`
	Restarts  int      `json:"restarts"`
	InFlight  int      `json:"inFlight"`
	Pool      bool     `json:"pool,omitempty"`
	Tools     int      `json:"tools"`
	Prompts   int      `json:"prompts"`
	Resources int      `json:"resources"`
	// Held names the tools that await [Node.Approve]. Tools does not count them.
	Held []string `json:"held,omitempty"`
	// OldVersions counts the versions that were replaced or removed, and are finishing their calls.
	// InFlight includes those calls.
	OldVersions int `json:"oldVersions,omitempty"`
}

// Status returns the state of the node and its sources. It waits for none of them.
func (n *Node) Status() Status {
	status := Status{
		Name:     n.name,
		Started:  n.started,
		Draining: n.Draining(),
		Tasks:    n.tasks.Running() + n.runs.Active(),
		Buffered: n.budget.Used(),
		Sources:  []SourceStatus{},
	}
	for _, tenant := range n.tenants.nodes() {
		status.Tasks += tenant.tasks.Running() + tenant.runs.Active()
	}
	status.InFlight, status.Subscriptions = n.dispatch.InFlight()
	status.StoreError = n.localHealth.problem()
	status.SharedStoreError = n.sharedHealth.problem()
	status.Schedules = n.scheduleStatuses()
	for _, source := range n.dispatch.Sources() {
		catalogue := source.Catalogue
		status.Sources = append(status.Sources, SourceStatus{
			Name:      source.Name,
			Node:      source.Node,
			Kind:      source.Kind,
			State:     SourceState(source.State),
			Since:     source.Since,
			Error:     source.Error,
			ErrorAt:   source.ErrorAt,
			Stderr:    source.Stderr,
			Notes:     catalogue.Notes,
			Restarts:  source.Restarts,
			InFlight:  source.InFlight,
			Pool:      source.Pool,
			Tools:     len(catalogue.Tools),
			Prompts:   len(catalogue.Prompts),
			Resources: len(catalogue.Resources) + len(catalogue.Templates),

			Held:        source.Held,
			OldVersions: source.OldVersions,
		})
	}
	return status
}
