package main

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/spf13/cobra"

	"github.com/meshlite/meshlite/cmd/meshlite/internal/admin"
	"github.com/meshlite/meshlite/cmd/meshlite/internal/human"
	"github.com/meshlite/meshlite/cmd/meshlite/internal/terminal"
	"github.com/meshlite/meshlite/runtime"
	"github.com/meshlite/meshlite/tool"
)

// failedStatuses are what the journal calls the ways to fail, other than "cancelled".
var failedStatuses = []string{
	"failed", "tool_error", "rpc_error", "not_found", "invalid", "denied", "unavailable",
	"timeout", "too_large", "overloaded", "crashed", "protocol", "conflict",
}

var callListing = listing[runtime.CallRecord]{
	header: []string{"TIME", "CALLER", "ADDRESS", "STATUS", "TOOK", "SENT", "GOT", "TRIES", "TOKENS", "ERROR"},
	row: func(c runtime.CallRecord) []string {
		failure := c.Error
		if c.Outcome != "" {
			failure = string(c.Outcome) + ": " + failure
		} else if c.RPCCode != 0 {
			failure = fmt.Sprintf("%d: %s", c.RPCCode, failure)
		}
		caller := withTenant(c.Caller, c.Tenant)
		if c.OnBehalfOf != "" {
			caller += " for " + string(c.OnBehalfOf)
		}
		tokens := ""
		if c.InputTokens > 0 || c.OutputTokens > 0 {
			tokens = fmt.Sprintf("%d+%d", c.InputTokens, c.OutputTokens)
		}
		return []string{
			human.Time(c.Time), caller, c.Address, c.Status, human.Duration(c.Duration),
			human.Bytes(int64(c.RequestBytes)), human.Bytes(int64(c.ResultBytes)), strconv.Itoa(c.Attempts), tokens, failure,
		}
	},
	empty: "The journal has no such calls.",
}

var eventListing = listing[runtime.Event]{
	header: []string{"TIME", "EVENT", "SUBJECT", "CALLER", "DETAIL"},
	row: func(e runtime.Event) []string {
		return []string{human.Time(e.Time), e.Kind, e.Subject, withTenant(e.Caller, e.Tenant), e.Detail}
	},
	empty: "The journal has no such events.",
}

// withTenant returns an identity, with its tenant in front if it has one.
func withTenant(identity tool.Identity, tenant string) string {
	if tenant == "" || identity == tool.Identity("tenant:"+tenant) {
		return string(identity)
	}
	return "tenant:" + tenant + "/" + string(identity)
}

// A callsCommand shows the journal.
type callsCommand struct {
	*app
	filter runtime.CallFilter
	since  time.Duration
	failed bool
	events bool
	kind   string
	follow bool
	asJSON bool
}

func newCallsCommand(a *app) *cobra.Command {
	c := &callsCommand{app: a}
	cmd := &cobra.Command{
		Use:        "calls [PATTERN]",
		SuggestFor: []string{"log", "logs", "journal", "audit", "events"},
		Short:      "Show the journal of calls, or of events for an audit",
		Long: `Show the latest calls whose addresses fit a pattern, the oldest first. The name of a source
or a node stands for all its tools. With --follow and --json, each call is one line.

With --events, show the rest of the journal: tokens made, revoked and refused, logins, approvals,
peers that come and go, installs and reloads. The pattern is then for their subjects.`,
		Example:           "meshlite calls\nmeshlite calls 'fs/*' --failed --since 1h\nmeshlite calls --caller 'token:*' --follow\nmeshlite calls --events --kind 'token.*'",
		Args:              argsBetween(0, 1),
		ValidArgsFunction: a.completeAddress,
		RunE:              runE(c.run),
	}
	statuses := append([]string{"ok", "cancelled"}, failedStatuses...)
	flags := cmd.Flags()
	flags.StringVar(&c.filter.Caller, "caller", "", "only those by, or on behalf of, identities that fit this `pattern`")
	addChoiceFlag(cmd, &c.filter.Status, "status", "only those with this `status`: ok, tool_error, rpc_error, or a code such as timeout", statuses...)
	flags.BoolVar(&c.failed, "failed", false, "only those that did not succeed")
	flags.Var(durationFlag{&c.since}, "since", "only those of the last so long")
	flags.IntVarP(&c.filter.Limit, "limit", "n", 50, "how many to show")
	flags.BoolVarP(&c.follow, "follow", "f", false, "go on to show each new call")
	flags.BoolVar(&c.events, "events", false, "show events in place of calls")
	flags.StringVar(&c.kind, "kind", "", "show the events whose kinds fit this `pattern`, such as token.* or peer.left")
	addJSONFlag(cmd, &c.asJSON)
	cmd.MarkFlagsMutuallyExclusive("status", "events")
	cmd.MarkFlagsMutuallyExclusive("status", "kind")
	cmd.MarkFlagsMutuallyExclusive("status", "failed")
	return cmd
}

func (c *callsCommand) run(ctx context.Context, args []string) error {
	if c.filter.Limit < 1 {
		return usagef("--limit must be at least 1")
	}
	if c.since > 0 {
		c.filter.Since = time.Now().Add(-c.since)
	}
	if c.events || c.kind != "" {
		filter := runtime.EventFilter{
			Kind:    c.kind,
			Subject: optionalArg(args),
			Caller:  c.filter.Caller,
			Failed:  c.failed,
			Since:   c.filter.Since,
			Limit:   c.filter.Limit,
		}
		return showJournal(ctx, c, eventListing, admin.Events, admin.FollowEvents, filter)
	}
	c.filter.Address = addressPattern(optionalArg(args))
	if c.failed {
		c.filter.Status = "failed"
	}
	return showJournal(ctx, c, callListing, admin.Calls, admin.FollowCalls, c.filter)
}

// showJournal prints the records that fit a filter. With --follow it goes on to print each new one,
// until an interrupt or the node's stop.
func showJournal[Filter, Record any](
	ctx context.Context, c *callsCommand, l listing[Record], read admin.Op[Filter, []Record], follow admin.Op[Filter, admin.None], filter Filter,
) error {
	if !c.follow {
		records, err := runOp(ctx, c.app, read, filter)
		if err != nil {
			return err
		}
		return l.print(c.app, records, c.asJSON)
	}
	client, err := c.launcher.Running(ctx)
	if err != nil {
		return err
	}
	table := l.newTable(c.out)
	printRecord := func(record Record) error {
		if c.asJSON {
			return c.out.JSONLine(record)
		}
		table.Row(l.row(record)...)
		table.Print()
		return c.out.Err()
	}
	_, err = follow.Stream(ctx, client, filter, admin.Each(printRecord))
	if errors.Is(err, terminal.ErrInterrupted) {
		return nil
	}
	if err != nil {
		return err
	}
	c.err.Line("The node has stopped.")
	return nil
}
