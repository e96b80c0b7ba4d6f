package main

import (
	"context"
	"fmt"
	"io"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/meshlite/meshlite/cmd/meshlite/internal/admin"
	"github.com/meshlite/meshlite/cmd/meshlite/internal/daemon"
	"github.com/meshlite/meshlite/cmd/meshlite/internal/human"
	"github.com/meshlite/meshlite/internal/configfile"
	"github.com/meshlite/meshlite/runtime"
)

// The commands that manage a node's peers: invite, join and peers.

type inviteCommand struct {
	*app
	options runtime.InviteOptions
}

func newInviteCommand(a *app) *cobra.Command {
	c := &inviteCommand{app: a}
	cmd := &cobra.Command{
		Use:   "invite",
		Short: "Print an invite for another node to join this one",
		Long: `Print an invite, which is a secret: whoever redeems it becomes a peer, and may use what
mesh.export names.

With --via, the link runs through a relay that both nodes are linked to, and that can
neither read it nor call over it.`,
		Example: "meshlite invite\nmeshlite invite --lifetime 7d --uses 10\nmeshlite invite --via hub",
		Args:    argsBetween(0, 0),
		RunE:    runE(c.run),
	}
	cmd.Flags().Var(durationFlag{&c.options.Lifetime}, "lifetime", "how long the invite lasts (default 24h)")
	cmd.Flags().IntVar(&c.options.Uses, "uses", 1, "how many nodes may join with it")
	cmd.Flags().StringVar(&c.options.Via, "via", "", "make a private link through this relay `node`")
	_ = cmd.RegisterFlagCompletionFunc("via", a.completePeers)
	return cmd
}

func (c *inviteCommand) run(ctx context.Context, _ []string) error {
	if c.options.Uses < 1 {
		return usagef("--uses must be at least 1")
	}
	return c.launcher.WithNode(ctx, daemon.NoSources, func(client *admin.Client) error {
		invite, err := admin.Invite.Do(ctx, client, c.options)
		if err != nil {
			return err
		}
		c.out.Line(invite)
		if client.Info.IsMomentary() {
			c.err.Line("No node is running; the invite works once 'meshlite serve' is.")
		}
		return nil
	})
}

type joinCommand struct{ *app }

func newJoinCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use:   "join INVITE",
		Short: "Join the node that made an invite",
		Long: `Join the node that made an invite. From then on the two link whenever both run.

Give - to read the invite from stdin, which keeps it out of the shell's history.`,
		Example: "meshlite join \"$INVITE\"\nssh hub meshlite invite | meshlite join -",
		Args:    argsBetween(1, 1),
		RunE:    runE(joinCommand{a}.run),
	}
}

func (c joinCommand) run(ctx context.Context, args []string) error {
	invite := args[0]
	if invite == "-" {
		data, err := io.ReadAll(io.LimitReader(c.in.Reader(ctx), 64<<10))
		if err != nil {
			return err
		}
		data, _ = configfile.ToUTF8(data)
		invite = string(data)
	}
	if err := c.launcher.EnsureDataDir(); err != nil {
		return err
	}
	peer, err := runOp(ctx, c.app, admin.Join, strings.TrimSpace(invite))
	if err != nil {
		return err
	}
	c.err.Printf("Joined %s.\n", peer.Name)
	return nil
}

var peerListing = listing[runtime.Peer]{
	header: []string{"NAME", "KEY", "STATE", "ROUTE", "RTT", "TOOLS", "SINCE", "LAST ERROR"},
	row: func(p runtime.Peer) []string {
		route := strings.Join(p.Route, " > ")
		if len(p.Route) == 1 {
			route = "direct"
		}
		if p.Private {
			route = "private, via " + p.Via
		}
		if p.Via != "" && !p.Private && p.State == runtime.PeerDown {
			route = "last via " + p.Via
		}
		return []string{
			p.Name, p.Key, string(p.State), route, human.Duration(p.RTT), strconv.Itoa(p.Tools),
			human.Time(p.Since), human.Dated(p.LastErrorAt, p.LastError),
		}
	},
	empty: "There are no peers; 'meshlite invite' makes an invite for one.",
}

func newPeersCommand(a *app) *cobra.Command {
	cmd := newListCommand(a, admin.Peers, peerListing, &cobra.Command{
		Use:     "peers",
		Short:   "List the other nodes, or remove one",
		Example: "meshlite peers\nmeshlite peers remove laptop",
	})
	list := newListCommand(a, admin.Peers, peerListing, &cobra.Command{
		Use:     "list",
		Short:   "List the other nodes",
		Example: "meshlite peers list --json",
	})
	cmd.AddCommand(list, newPeersRemoveCommand(a))
	return cmd
}

type peersRemoveCommand struct{ *app }

func newPeersRemoveCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:               "remove NAME",
		Short:             "End a peer's link at once and for good",
		Long:              "End the link to a peer, given by its name or its key. It needs a new invite to come back.",
		Example:           "meshlite peers remove laptop",
		Args:              argsBetween(1, 1),
		ValidArgsFunction: a.completePeers,
		RunE:              runE(peersRemoveCommand{a}.run),
	}
	cmd.SetFlagErrorFunc(func(_ *cobra.Command, err error) error {
		return fmt.Errorf("%w; put -- before a key that starts with a dash", err)
	})
	return cmd
}

func (c peersRemoveCommand) run(ctx context.Context, args []string) error {
	peer := args[0]
	if _, err := runOp(ctx, c.app, admin.RemovePeer, peer); err != nil {
		return err
	}
	c.err.Printf("Removed %s.\n", peer)
	return nil
}
