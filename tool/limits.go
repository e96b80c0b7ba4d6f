package tool

import (
	"cmp"
	"strconv"
	"time"
)

// Size is a number of bytes. A configuration file may write it as "64MiB".
type Size int64

// Units of [Size].
const (
	KiB Size = 1 << (10 * (iota + 1))
	MiB
	GiB
)

// String uses the largest unit that divides the size.
func (s Size) String() string {
	units := []string{" B", " KiB", " MiB", " GiB"}
	for len(units) > 1 && s != 0 && s%KiB == 0 {
		s, units = s/KiB, units[1:]
	}
	return strconv.FormatInt(int64(s), 10) + units[0]
}

// Limits bound what a node accepts. A zero field means its default.
type Limits struct {
	// Message bounds one message on any transport: 64 MiB.
	Message Size `json:"message,omitempty"`
	// Nesting bounds the depth of JSON: 1,000.
	Nesting int `json:"nesting,omitempty"`
	// CallTimeout bounds a call to anything but a plugin: 5 minutes.
	CallTimeout time.Duration `json:"callTimeout,omitempty"`
	// PluginCallTimeout bounds a call to a plugin: 30 seconds.
	PluginCallTimeout time.Duration `json:"pluginCallTimeout,omitempty"`
	// TaskTimeout bounds the work of a task: 24 hours.
	TaskTimeout time.Duration `json:"taskTimeout,omitempty"`
	// Retention is how long a finished task, or the result of a keyed call, is kept: 24 hours.
	Retention time.Duration `json:"retention,omitempty"`
	// KeptResults bounds the stored wholes of results that were cut, of which one caller may have a quarter: 256 MiB.
	KeptResults Size `json:"keptResults,omitempty"`
	// Tasks bounds the unfinished tasks on the node: 10,000.
	Tasks int `json:"tasks,omitempty"`
	// WaitingTasks bounds the runs of one plugin that wait in the store, and separately the tasks
	// that are to start later: 1,000,000.
	WaitingTasks int `json:"waitingTasks,omitempty"`
	// RunSteps bounds the steps in the log of one run: 10,000.
	RunSteps int `json:"runSteps,omitempty"`
	// RunLog bounds the bytes of that log: 256 MiB.
	RunLog Size `json:"runLog,omitempty"`
	// DrainTimeout bounds the wait for running calls and their replies when the node closes: 30 seconds.
	DrainTimeout time.Duration `json:"drainTimeout,omitempty"`
	// FirstListTimeout bounds the first listing's wait for sources of which nothing is remembered: 20 seconds.
	FirstListTimeout time.Duration `json:"firstListTimeout,omitempty"`
	// Sessions bounds the legacy MCP sessions over HTTP, and separately the listening streams: 10,000.
	Sessions int `json:"sessions,omitempty"`
	// SessionIdleTimeout is how long an unused legacy MCP session lasts: 30 minutes.
	SessionIdleTimeout time.Duration `json:"sessionIdleTimeout,omitempty"`
	// KeepAlive is how often a waiting HTTP client is sent a comment: 15 seconds.
	KeepAlive time.Duration `json:"keepAlive,omitempty"`
	// SourceCalls bounds the calls in flight to one source: 1,024.
	SourceCalls int `json:"sourceCalls,omitempty"`
	// LinkCalls bounds the calls in flight on one peer link: 4,096.
	LinkCalls int `json:"linkCalls,omitempty"`
	// Buffered bounds the bytes that the node holds for calls: 1 GiB.
	Buffered Size `json:"buffered,omitempty"`
	// SourceTools bounds each list of one source's catalogue: 10,000.
	SourceTools int `json:"sourceTools,omitempty"`
	// Hops bounds the peer links that a call crosses: 8.
	Hops int `json:"hops,omitempty"`
	// Depth bounds the nesting of calls: 8.
	Depth int `json:"depth,omitempty"`
	// PluginMemory bounds one plugin instance: 256 MiB.
	PluginMemory Size `json:"pluginMemory,omitempty"`
	// PluginState bounds the keys and values of one plugin: 1 GiB.
	PluginState Size `json:"pluginState,omitempty"`
	// PluginModule bounds the size of a module: 64 MiB.
	PluginModule Size `json:"pluginModule,omitempty"`
	// PluginInstances bounds the instances of one plugin: 64.
	PluginInstances int `json:"pluginInstances,omitempty"`
	// PluginTotalMemory bounds the memory of all plugin instances: 4 GiB. One plugin may hold
	// three quarters of what the others leave.
	PluginTotalMemory Size `json:"pluginTotalMemory,omitempty"`
	// PluginDiskCache bounds what is cached on disk beside the modules of running plugins: 2 GiB.
	PluginDiskCache Size `json:"pluginDiskCache,omitempty"`
	// ScriptTimeout bounds a script's time, apart from its waits for tools: as PluginCallTimeout.
	ScriptTimeout time.Duration `json:"scriptTimeout,omitempty"`
	// ScriptMemory bounds the instance that runs a script: 128 MiB, or PluginMemory if that is less.
	ScriptMemory Size `json:"scriptMemory,omitempty"`
	// ScriptCalls bounds the calls that one script makes: 1,000.
	ScriptCalls int `json:"scriptCalls,omitempty"`
	// ScriptOutput bounds what a script returns and prints, together: 1 MiB.
	ScriptOutput Size `json:"scriptOutput,omitempty"`
}

// WithDefaults returns the limits with each zero field set to its default.
func (l Limits) WithDefaults() Limits {
	return Limits{
		Message:            cmp.Or(l.Message, 64*MiB),
		Nesting:            cmp.Or(l.Nesting, 1000),
		CallTimeout:        cmp.Or(l.CallTimeout, 5*time.Minute),
		PluginCallTimeout:  cmp.Or(l.PluginCallTimeout, 30*time.Second),
		TaskTimeout:        cmp.Or(l.TaskTimeout, 24*time.Hour),
		Retention:          cmp.Or(l.Retention, 24*time.Hour),
		KeptResults:        cmp.Or(l.KeptResults, 256*MiB),
		Tasks:              cmp.Or(l.Tasks, 10_000),
		WaitingTasks:       cmp.Or(l.WaitingTasks, 1_000_000),
		RunSteps:           cmp.Or(l.RunSteps, 10_000),
		RunLog:             cmp.Or(l.RunLog, 256*MiB),
		DrainTimeout:       cmp.Or(l.DrainTimeout, 30*time.Second),
		FirstListTimeout:   cmp.Or(l.FirstListTimeout, 20*time.Second),
		Sessions:           cmp.Or(l.Sessions, 10_000),
		SessionIdleTimeout: cmp.Or(l.SessionIdleTimeout, 30*time.Minute),
		KeepAlive:          cmp.Or(l.KeepAlive, 15*time.Second),
		SourceCalls:        cmp.Or(l.SourceCalls, 1024),
		LinkCalls:          cmp.Or(l.LinkCalls, 4096),
		Buffered:           cmp.Or(l.Buffered, GiB),
		SourceTools:        cmp.Or(l.SourceTools, 10_000),
		Hops:               cmp.Or(l.Hops, 8),
		Depth:              cmp.Or(l.Depth, 8),
		PluginMemory:       cmp.Or(l.PluginMemory, 256*MiB),
		PluginState:        cmp.Or(l.PluginState, GiB),
		PluginModule:       cmp.Or(l.PluginModule, 64*MiB),
		PluginInstances:    cmp.Or(l.PluginInstances, 64),
		PluginTotalMemory:  cmp.Or(l.PluginTotalMemory, 4*GiB),
		PluginDiskCache:    cmp.Or(l.PluginDiskCache, 2*GiB),
		ScriptTimeout:      cmp.Or(l.ScriptTimeout, l.PluginCallTimeout, 30*time.Second),
		ScriptMemory:       cmp.Or(l.ScriptMemory, min(l.PluginMemory, 128*MiB), 128*MiB),
		ScriptCalls:        cmp.Or(l.ScriptCalls, 1000),
		ScriptOutput:       cmp.Or(l.ScriptOutput, MiB),
	}
}
