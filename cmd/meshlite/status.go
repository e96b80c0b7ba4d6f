package main

import (
	"context"
	"errors"
	"fmt"
	"path"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/meshlite/meshlite/cmd/meshlite/internal/admin"
	"github.com/meshlite/meshlite/cmd/meshlite/internal/daemon"
	"github.com/meshlite/meshlite/cmd/meshlite/internal/human"
	"github.com/meshlite/meshlite/cmd/meshlite/internal/terminal"
	"github.com/meshlite/meshlite/internal/suggest"
	"github.com/meshlite/meshlite/runtime"
	"github.com/meshlite/meshlite/tool"
)

// The commands that look after a running node: status, restart and ui.

type statusCommand struct {
	*app
	asJSON bool
}

func newStatusCommand(a *app) *cobra.Command {
	c := &statusCommand{app: a}
	cmd := &cobra.Command{
		Use:   "status [SOURCE]",
		Short: "Show each source's state and last error",
		Long: `Show each source's state and last error. Given a source, also show the end of its stderr.
The name of a peer stands for its sources. With no name, also show each schedule's last and next tick.

With no node running, the sources are started to see how they fare.`,
		Example:           "meshlite status\nmeshlite status fs",
		Args:              argsBetween(0, 1),
		ValidArgsFunction: a.completeSources,
		RunE:              runE(c.run),
	}
	addJSONFlag(cmd, &c.asJSON)
	return cmd
}

func (c *statusCommand) run(ctx context.Context, args []string) error {
	name := optionalArg(args)
	return c.launcher.WithNode(ctx, daemon.OnlySource(name), func(client *admin.Client) error {
		return c.show(ctx, client, name)
	})
}

// show prints the status of the named source or peer, or of all if name is "".
func (c *statusCommand) show(ctx context.Context, client *admin.Client, name string) error {
	status, err := c.settledStatus(ctx, client)
	if err != nil {
		return err
	}
	if name != "" {
		status.Schedules = nil
		status.Sources, err = selectSources(status.Sources, name)
		if err != nil {
			return err
		}
	}
	if c.asJSON {
		return c.out.JSON(newStatusReport(status, client.Info))
	}
	c.out.Labelled(terminal.Bold, status.Name+":", headline(status, client.Info))
	for _, problem := range []string{status.StoreError, status.SharedStoreError} {
		if problem != "" {
			c.out.Labelled(terminal.Red, "The store has failed:", problem)
		}
	}
	if name == "" {
		c.printSources(status.Sources)
		c.printSchedules(status.Schedules)
		return nil
	}
	sourceListing.printText(c.app, status.Sources)
	for _, source := range status.Sources {
		c.printProblems(source)
		c.printDetail(source, terminal.Bold, "stderr", source.Stderr)
	}
	return nil
}

// selectSources returns the source that has a name, or the sources of the peer that has it.
func selectSources(sources []runtime.SourceStatus, name string) ([]runtime.SourceStatus, error) {
	var selected []runtime.SourceStatus
	var names []string
	for _, source := range sources {
		names = append(names, sourceName(source))
		if sourceName(source) == name || source.Node == name {
			selected = append(selected, source)
		}
	}
	if len(selected) == 0 {
		return nil, fmt.Errorf("there is no source %q%s", name, suggest.Hint(name, names))
	}
	return selected, nil
}

// settledStatus returns the node's status. A momentary node is first given time to start its sources.
func (a *app) settledStatus(ctx context.Context, client *admin.Client) (runtime.Status, error) {
	if !client.Info.IsMomentary() {
		// A node that is stuck on a lock may still answer the client's probes.
		ctx, cancel := client.WithAnswerTimeout(ctx)
		defer cancel()
		return admin.Status.Do(ctx, client, false)
	}
	done := a.err.Busy("Starting the sources…")
	defer done()
	return admin.Status.Do(ctx, client, true)
}

// unreadySources returns the local sources that ought to be serving, and are not.
func unreadySources(status runtime.Status) []runtime.SourceStatus {
	return slices.DeleteFunc(slices.Clone(status.Sources), func(s runtime.SourceStatus) bool {
		canServe := s.State == runtime.SourceReady || s.State == runtime.SourceIdle
		return s.Node != "" || canServe || s.State == runtime.SourceDisabled || s.State == runtime.SourceStopping
	})
}

// A statusReport is what --json prints. It is kept compatible, as the admin socket's types are not.
type statusReport struct {
	runtime.Status
	Running bool           `json:"running"`
	Process *processReport `json:"process,omitempty"`
}

type processReport struct {
	PID        int    `json:"pid"`
	Version    string `json:"version"`
	URL        string `json:"url,omitempty"`
	Background bool   `json:"background"`
}

func newStatusReport(status runtime.Status, info admin.Info) statusReport {
	if info.IsMomentary() {
		return statusReport{Status: status}
	}
	process := &processReport{
		PID:        info.PID,
		Version:    info.Version,
		URL:        info.URL,
		Background: info.Role == admin.Background,
	}
	return statusReport{Status: status, Running: true, Process: process}
}

// headline describes the node's process in one line.
func headline(status runtime.Status, info admin.Info) string {
	if info.IsMomentary() {
		return "no node is running, so the sources were started for this command"
	}
	parts := []string{fmt.Sprintf("pid %d, up %v", info.PID, time.Since(status.Started).Round(time.Second))}
	if info.Version != version() {
		parts = append(parts, "still running meshlite "+info.Version)
	}
	if info.URL != "" {
		parts = append(parts, info.URL)
	}
	if info.Role == admin.Background {
		parts = append(parts, "in the background")
	}
	if status.Draining {
		parts = append(parts, "draining")
	}
	if status.Subscriptions > 0 {
		parts = append(parts, human.Count(status.Subscriptions, "subscription"))
	}
	parts = append(parts, human.Count(status.InFlight-status.Subscriptions, "call")+" and "+human.Count(status.Tasks, "task")+" running")
	return strings.Join(parts, ", ")
}

// sourceName is "source", or "node/source" for a peer's.
func sourceName(source runtime.SourceStatus) string { return path.Join(source.Node, source.Name) }

var sourceListing = listing[runtime.SourceStatus]{
	header: []string{"SOURCE", "KIND", "STATE", "TOOLS", "CALLS", "RESTARTS", "SINCE"},
	row: func(s runtime.SourceStatus) []string {
		return []string{
			sourceName(s), s.Kind, string(s.State),
			strconv.Itoa(s.Tools), strconv.Itoa(s.InFlight), strconv.Itoa(s.Restarts), human.Time(s.Since),
		}
	},
	empty: "There are no sources.",
}

// printSources puts errors under the table, where they have room to be read in full.
func (a *app) printSources(sources []runtime.SourceStatus) {
	sourceListing.printText(a, sources)
	for _, source := range sources {
		a.printProblems(source)
	}
}

func (a *app) printProblems(source runtime.SourceStatus) {
	a.printDetail(source, terminal.Red, "last error", human.Dated(source.ErrorAt, source.Error))
	a.printDetail(source, terminal.Yellow, "note", strings.Join(source.Notes, "\n"))
	if source.OldVersions > 0 {
		a.printDetail(source, terminal.Yellow, "still finishing calls", human.Count(source.OldVersions, "old version"))
	}
}

// printDetail prints a paragraph about a source, unless text is blank.
func (a *app) printDetail(source runtime.SourceStatus, style terminal.Style, heading, text string) {
	text = strings.TrimSpace(text)
	if text == "" {
		return
	}
	a.out.Line("")
	a.out.Labelled(style, sourceName(source)+", "+heading+":", strings.ReplaceAll(text, "\n", "\n    "))
}

type restartCommand struct{ *app }

func newRestartCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use:               "restart SOURCE",
		Short:             "Restart one source of the running node",
		Long:              "Stop a source at once, failing its running calls, and wait until it is ready again.",
		Example:           "meshlite restart fs",
		Args:              argsBetween(1, 1),
		ValidArgsFunction: a.completeSources,
		RunE:              runE(restartCommand{a}.run),
	}
}

func (c restartCommand) run(ctx context.Context, args []string) error {
	source := args[0]
	client, err := c.launcher.Running(ctx)
	if err != nil {
		return err
	}
	_, err = admin.Restart.Do(ctx, client, source)
	if failure, ok := errors.AsType[*tool.Error](err); ok && failure.Code == tool.NotFound {
		others := slices.DeleteFunc(c.configuredSources(), func(name string) bool { return name == source })
		failure.Message += suggest.Hint(source, others)
	}
	if err != nil {
		return err
	}
	c.err.Printf("%s is ready.\n", source)
	return nil
}

type uiCommand struct{ *app }

func newUICommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use:     "ui",
		Short:   "Print a link that signs in to the dashboard",
		Long:    "Print a link to the running node's dashboard. It works once, within five minutes, and signs\nthat browser tab in for an hour as the node's owner.",
		Example: "meshlite ui",
		Args:    argsBetween(0, 0),
		RunE:    runE(uiCommand{a}.run),
	}
}

func (c uiCommand) run(ctx context.Context, _ []string) error {
	client, err := c.launcher.Running(ctx)
	if err != nil {
		return err
	}
	signInURL, err := admin.SignIn.Do(ctx, client, admin.None{})
	if err != nil {
		return err
	}
	if signInURL == "" {
		return errors.New(`the node has no HTTP port; set "listen" or "monitorListen", and start it again`)
	}
	c.out.Printf("%s\n", signInURL)
	return nil
}
