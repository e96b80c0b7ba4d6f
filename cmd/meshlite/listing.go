package main

import (
	"strings"

	"github.com/spf13/cobra"

	"github.com/meshlite/meshlite/cmd/meshlite/internal/terminal"
	"github.com/meshlite/meshlite/internal/admin"
)

// jsonFlag adds --json to a command that lists.
func jsonFlag(cmd *cobra.Command, asJSON *bool) {
	cmd.Flags().BoolVar(asJSON, "json", false, "print JSON")
}

// A listing says how to print a list of T as a table.
type listing[T any] struct {
	header []string
	row    func(T) []string
	// none goes to stderr in place of an empty table.
	none string
}

func (l listing[T]) print(a *app, items []T, asJSON bool) error {
	switch {
	case asJSON:
		return a.out.JSON(append([]T{}, items...))
	case len(items) == 0:
		a.err.Line(l.none)
	default:
		l.table(a.out, items)
	}
	return nil
}

func (l listing[T]) table(w *terminal.Writer, items []T) {
	table := l.start(w)
	for _, item := range items {
		table.Row(l.row(item)...)
	}
	table.Print()
}

// start returns a table with no rows yet.
func (l listing[T]) start(w *terminal.Writer) *terminal.Table {
	table := w.Table(l.header...)
	table.Styles = map[string]terminal.Style{}
	for style, states := range map[terminal.Style]string{
		terminal.Green:  "ready linked relayed completed ok chosen",
		terminal.Yellow: "starting waiting working input_required cancelled",
		terminal.Red:    "backoff down " + failedStatuses,
	} {
		for state := range strings.FieldsSeq(states) {
			table.Styles[state] = style
		}
	}
	return table
}

// listCommand makes cmd print the list that an operation gives.
func listCommand[T any](a *app, cmd *cobra.Command, op admin.Op[admin.None, []T], l listing[T]) *cobra.Command {
	var asJSON bool
	jsonFlag(cmd, &asJSON)
	cmd.Args = takes(0, 0)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		items, err := do(cmd.Context(), a, op, admin.None{})
		if err != nil {
			return err
		}
		return l.print(a, items, asJSON)
	}
	return cmd
}
