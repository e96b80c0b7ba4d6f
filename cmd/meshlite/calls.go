package main

import (
	"context"
	"errors"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/meshlite/meshlite/internal/admin"
	"github.com/meshlite/meshlite/runtime"
)

// failedStatuses are what the journal calls the ways to fail, other than "cancelled".
const failedStatuses = "failed tool_error rpc_error not_found invalid denied unavailable timeout too_large overloaded crashed protocol conflict"

var callListing = listing[runtime.CallRecord]{
	header: []string{"TIME", "CALLER", "ADDRESS", "STATUS", "TOOK", "SENT", "GOT", "TRIES", "ERROR"},
	row: func(c runtime.CallRecord) []string {
		failure := c.Error
		if c.Outcome != "" {
			failure = string(c.Outcome) + ": " + failure
		}
		return []string{
			moment(c.Time), string(c.Caller), c.Address, c.Status, brief(c.Duration),
			byteCount(int64(c.RequestBytes)), byteCount(int64(c.ResultBytes)), strconv.Itoa(c.Attempts), failure,
		}
	},
	none: "The journal has no such calls.",
}

func (a *app) callsCommand() *cobra.Command {
	var filter runtime.CallFilter
	var since time.Duration
	var follow, failed, asJSON bool
	cmd := &cobra.Command{
		Use:        "calls [PATTERN]",
		SuggestFor: []string{"log", "logs", "journal"},
		Short:      "Show the journal of calls",
		Long: `Show the latest calls whose addresses fit a pattern, the oldest first. The name of a source
or a node stands for all its tools. With --follow and --json, each call is one line.`,
		Example:           "meshlite calls\nmeshlite calls 'fs/*' --failed --since 1h\nmeshlite calls --caller 'token:*' --follow",
		Args:              takes(0, 1),
		ValidArgsFunction: a.completeAddress,
		RunE: func(cmd *cobra.Command, args []string) error {
			if filter.Limit < 1 {
				return usagef("--limit must be at least 1")
			}
			filter.Address = addressPattern(strings.Join(args, ""))
			if since > 0 {
				filter.Since = time.Now().Add(-since)
			}
			if failed {
				filter.Status = "failed"
			}
			if follow {
				return a.followCalls(cmd.Context(), filter, asJSON)
			}
			records, err := do(cmd.Context(), a, admin.Calls, filter)
			if err != nil {
				return err
			}
			return callListing.print(a, records, asJSON)
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&filter.Caller, "caller", "", "only the calls of identities that fit this `pattern`")
	addChoiceFlag(cmd, &filter.Status, "status", "only those with this `status`: ok, tool_error, rpc_error, or a code such as timeout",
		strings.Fields("ok cancelled "+failedStatuses)...)
	flags.BoolVar(&failed, "failed", false, "only those that did not succeed")
	flags.Var(durationFlag{&since}, "since", "only those of the last so long")
	flags.IntVarP(&filter.Limit, "limit", "n", 50, "how many to show")
	flags.BoolVarP(&follow, "follow", "f", false, "go on to show each new call")
	jsonFlag(cmd, &asJSON)
	cmd.MarkFlagsMutuallyExclusive("status", "failed")
	return cmd
}

// addressPattern widens the name of a source or a node to all that is under it.
func addressPattern(typed string) string {
	name := strings.TrimSuffix(typed, "/")
	if name != "" && (name != typed || !strings.Contains(name, "/")) && !strings.Contains(name, "**") {
		return name + "/**"
	}
	return typed
}

func (a *app) followCalls(ctx context.Context, filter runtime.CallFilter, asJSON bool) error {
	client, err := a.running(ctx)
	if err != nil {
		return err
	}
	table := callListing.start(a.out)
	_, err = admin.FollowCalls.Stream(ctx, client, filter, admin.Each(func(record runtime.CallRecord) error {
		if asJSON {
			return a.out.JSONLine(record)
		}
		table.Row(callListing.row(record)...)
		table.Print()
		return a.out.Err()
	}))
	switch {
	case errors.Is(err, errInterrupted):
		return nil
	case err == nil:
		a.err.Line("The node has stopped.")
	}
	return err
}
