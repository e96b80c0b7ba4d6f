package main

import (
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/meshlite/meshlite/cmd/meshlite/internal/terminal"
	"github.com/meshlite/meshlite/internal/admin"
	"github.com/meshlite/meshlite/internal/configfile"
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
		terminal.Red:    "backoff down failed tool_error rpc_error not_found invalid denied unavailable timeout too_large overloaded crashed protocol conflict",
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

// count returns "1 tool" or "2 tools".
func count(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return fmt.Sprintf("%d %s", n, noun)
}

func byteCount(n int64) string {
	if n < 1024 {
		return fmt.Sprintf("%d B", n)
	}
	size, units := float64(n)/1024, []string{"KiB", "MiB", "GiB"}
	for size >= 1024 && len(units) > 1 {
		size, units = size/1024, units[1:]
	}
	return fmt.Sprintf("%.1f %s", size, units[0])
}

// brief rounds a duration to three digits, or to the second. Zero gives "".
func brief(d time.Duration) string {
	if d == 0 {
		return ""
	}
	unit := time.Microsecond
	for d >= 1000*unit && unit < time.Second {
		unit *= 10
	}
	return d.Round(unit).String()
}

// moment returns a local time, or "" for the zero time.
func moment(t time.Time) string {
	if t.IsZero() {
		return ""
	}
	return t.Local().Format(time.DateTime)
}

// A durationFlag is a positive length of time, which may be given in days.
type durationFlag struct{ value *time.Duration }

func (f durationFlag) Type() string   { return "duration" }
func (f durationFlag) String() string { return brief(*f.value) }

func (f durationFlag) Set(text string) (err error) {
	if *f.value, err = configfile.ParseDuration(text); err != nil || *f.value <= 0 {
		return usagef("want a length of time, such as 30s, 15m, 12h or 7d")
	}
	return nil
}
