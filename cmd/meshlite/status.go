package main

import (
	"context"
	"fmt"
	"path"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/meshlite/meshlite/cmd/meshlite/internal/terminal"
	"github.com/meshlite/meshlite/internal/admin"
	"github.com/meshlite/meshlite/internal/suggest"
	"github.com/meshlite/meshlite/runtime"
)

func (a *app) statusCommand() *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "status [SOURCE]",
		Short: "Show each source's state and last error",
		Long: `Show each source's state and last error. Given a source, also show the end of its stderr.

With no node running, the sources are started to see how they fare.`,
		Example:           "meshlite status\nmeshlite status fs",
		Args:              takes(0, 1),
		ValidArgsFunction: a.completeSources,
		RunE: func(cmd *cobra.Command, args []string) error {
			name := strings.Join(args, "")
			return a.withNode(cmd.Context(), onlySource(name), func(client *admin.Client) error {
				return a.status(cmd.Context(), client, name, asJSON)
			})
		},
	}
	jsonFlag(cmd, &asJSON)
	return cmd
}

func (a *app) status(ctx context.Context, client *admin.Client, only string, asJSON bool) error {
	status, err := a.settledStatus(ctx, client)
	if err != nil {
		return err
	}
	if only != "" {
		names := sourceNames(status)
		i := slices.Index(names, only)
		if i < 0 {
			return fmt.Errorf("there is no source %q%s", only, suggest.Hint(only, names))
		}
		status.Sources = status.Sources[i : i+1]
	}
	if asJSON {
		return a.out.JSON(struct {
			runtime.Status
			Running bool       `json:"running"`
			Process admin.Info `json:"process"`
		}{status, !momentary(client.Info), client.Info})
	}
	a.out.Labelled(terminal.Bold, status.Name+":", headline(status, client.Info))
	a.printSources(status.Sources, only != "")
	return nil
}

func headline(status runtime.Status, info admin.Info) string {
	if momentary(info) {
		return "no node is running, so the sources were started for this command"
	}
	parts := []string{fmt.Sprintf("pid %d, up %v", info.PID, time.Since(status.Started).Round(time.Second))}
	if info.URL != "" {
		parts = append(parts, info.URL)
	}
	if info.Role == admin.Background {
		parts = append(parts, "in the background")
	}
	if status.Draining {
		parts = append(parts, "draining")
	}
	return strings.Join(append(parts, count(status.InFlight, "call")+" and "+count(status.Tasks, "task")+" running"), ", ")
}

// sourceName is "source", or "node/source" for a peer's.
func sourceName(source runtime.SourceStatus) string { return path.Join(source.Node, source.Name) }

func sourceNames(status runtime.Status) []string {
	var names []string
	for _, source := range status.Sources {
		names = append(names, sourceName(source))
	}
	return names
}

// printSources puts errors under the table, where they have room to be read in full.
func (a *app) printSources(sources []runtime.SourceStatus, withStderr bool) {
	_ = listing[runtime.SourceStatus]{
		header: []string{"SOURCE", "KIND", "STATE", "TOOLS", "CALLS", "RESTARTS", "SINCE"},
		row: func(s runtime.SourceStatus) []string {
			return []string{sourceName(s), s.Kind, s.State, strconv.Itoa(s.Tools), strconv.Itoa(s.InFlight), strconv.Itoa(s.Restarts), moment(s.Since)}
		},
		none: "There are no sources.",
	}.print(a, sources, false)
	for _, source := range sources {
		detail := func(style terminal.Style, what, text string) {
			if text = strings.TrimSpace(text); text != "" {
				a.out.Line("")
				a.out.Labelled(style, sourceName(source)+", "+what+":", strings.ReplaceAll(text, "\n", "\n    "))
			}
		}
		detail(terminal.Red, "last error", source.Error)
		detail(terminal.Yellow, "note", strings.Join(source.Notes, "\n"))
		if withStderr {
			detail(terminal.Bold, "stderr", source.Stderr)
		}
	}
}
