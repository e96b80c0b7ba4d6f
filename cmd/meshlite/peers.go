package main

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/meshlite/meshlite/internal/admin"
	"github.com/meshlite/meshlite/runtime"
)

var peerListing = listing[runtime.Peer]{
	header: []string{"NAME", "KEY", "STATE", "ROUTE", "RTT", "TOOLS", "LAST ERROR"},
	row: func(p runtime.Peer) []string {
		route := strings.Join(p.Route, " > ")
		if len(p.Route) == 1 {
			route = "direct"
		}
		if p.Private {
			route = "private, via " + p.Via
		}
		return []string{p.Name, p.Key, string(p.State), route, brief(p.RTT), strconv.Itoa(p.Tools), p.LastError}
	},
	none: "There are no peers; 'meshlite invite' makes an invite for one.",
}

func (a *app) peersCommand() *cobra.Command {
	cmd := a.peersListCommand("peers", "List the other nodes, or remove one")
	cmd.Example = "meshlite peers\nmeshlite peers remove laptop"
	cmd.AddCommand(a.peersListCommand("list", "List the other nodes"), a.peersRemoveCommand())
	return cmd
}

func (a *app) peersRemoveCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:               "remove NAME",
		Short:             "End a peer's link at once and for good",
		Long:              "End the link to a peer, given by its name or its key. It needs a new invite to come back.",
		Example:           "meshlite peers remove laptop",
		Args:              takes(1, 1),
		ValidArgsFunction: a.completePeers,
		RunE: func(cmd *cobra.Command, args []string) error {
			_, err := do(cmd.Context(), a, admin.RemovePeer, args[0])
			if err == nil {
				a.err.Printf("Removed %s.\n", args[0])
			}
			return err
		},
	}
	cmd.SetFlagErrorFunc(func(_ *cobra.Command, err error) error {
		return fmt.Errorf("%w; put -- before a key that starts with a dash", err)
	})
	return cmd
}

func (a *app) peersListCommand(use, short string) *cobra.Command {
	return listCommand(a, &cobra.Command{Use: use, Short: short, Example: "meshlite peers list --json"}, admin.Peers, peerListing)
}
