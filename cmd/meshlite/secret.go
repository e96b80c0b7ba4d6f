package main

import (
	"bytes"
	"context"
	"slices"

	"github.com/spf13/cobra"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/meshlite/meshlite/cmd/meshlite/internal/admin"
	"github.com/meshlite/meshlite/cmd/meshlite/internal/daemon"
	"github.com/meshlite/meshlite/runtime"
	"github.com/meshlite/meshlite/tool"
)

// maxSecretInput is more than a node takes in any encoding, so that the node's error gives the limit.
const maxSecretInput = 512 << 10

var secretListing = listing[runtime.CallerSecret]{
	header: []string{"NAME", "USED"},
	row: func(s runtime.CallerSecret) []string {
		if s.Used {
			return []string{s.Name, "yes"}
		}
		return []string{s.Name, "no"}
	},
	empty: "There are no secrets.",
}

type secretCommand struct {
	*app
	as     tool.Identity
	asJSON bool
}

func newSecretCommand(a *app) *cobra.Command {
	c := &secretCommand{app: a}
	cmd := &cobra.Command{
		Use:   "secret",
		Short: "Set, list and remove a caller's own secrets for a server",
		Long: `Set, list and remove an identity's secrets for a server that has "credentials": "caller".
In that server's headers and env, ${caller:NAME} is the secret of whoever calls.`,
		Example: "meshlite secret set github TOKEN --as token:ann < ann.txt\nmeshlite secret list github --as token:ann",
	}
	set := &cobra.Command{
		Use:     "set SOURCE NAME",
		Short:   "Store a secret, which is read from stdin",
		Long:    "Store a secret, which is read from stdin. One line break at its end is dropped.",
		Example: "meshlite secret set github TOKEN --as token:ann < ann.txt",
		Args:    argsBetween(2, 2),
		RunE:    runE(c.set),
	}
	list := &cobra.Command{
		Use:     "list SOURCE",
		Short:   "List the names of an identity's secrets",
		Example: "meshlite secret list github --as token:ann",
		Args:    argsBetween(1, 1),
		RunE:    runE(c.list),
	}
	addJSONFlag(list, &c.asJSON)
	remove := &cobra.Command{
		Use:     "remove SOURCE NAME",
		Short:   "Delete a secret, and stop the server that has it",
		Example: "meshlite secret remove github TOKEN --as token:ann",
		Args:    argsBetween(2, 2),
		RunE:    runE(c.remove),
	}
	for _, child := range []*cobra.Command{set, list, remove} {
		child.ValidArgsFunction = a.completeSources
		child.Flags().Var(identityFlag{&c.as}, "as", "the `identity` whose secret it is, such as token:ann")
		_ = child.MarkFlagRequired("as") // The flag exists.
		cmd.AddCommand(child)
	}
	return cmd
}

func (c *secretCommand) set(ctx context.Context, args []string) error {
	request := admin.CredentialsRequest{Source: args[0], As: c.as, Name: args[1]}
	value, err := c.in.Secret(ctx, maxSecretInput, func() { c.err.Printf("Type the value of %s, which is not shown.\n", request.Name) })
	if err != nil {
		return err
	}
	request.Value = secretIn(value)
	if err := c.launcher.EnsureDataDir(); err != nil {
		return err
	}
	return c.launcher.WithNode(ctx, daemon.OnlySource(request.Source), func(client *admin.Client) error {
		if _, err := admin.SetSecret.Do(ctx, client, request); err != nil {
			return err
		}
		c.err.Printf("Stored %s for %s.\n", request.Name, c.as)
		secrets, err := admin.Secrets.Do(ctx, client, admin.CredentialsRequest{Source: request.Source, As: c.as})
		if err == nil && slices.Contains(secrets, runtime.CallerSecret{Name: request.Name}) {
			c.err.Warn("the headers and env of " + request.Source + " have no ${caller:" + request.Name + "}")
		}
		return nil
	})
}

// secretIn returns the secret in a file, without what an editor or a shell has added. Those of Windows
// write a byte order mark, and often UTF-16. A file with no mark may be in any encoding, which is kept.
func secretIn(file []byte) []byte {
	file, _, _ = transform.Bytes(unicode.BOMOverride(transform.Nop), file) // It replaces what it cannot read.
	if line, ended := bytes.CutSuffix(file, []byte("\n")); ended {
		return bytes.TrimSuffix(line, []byte("\r"))
	}
	return file
}

func (c *secretCommand) list(ctx context.Context, args []string) error {
	return c.launcher.WithNode(ctx, daemon.OnlySource(args[0]), func(client *admin.Client) error {
		secrets, err := admin.Secrets.Do(ctx, client, admin.CredentialsRequest{Source: args[0], As: c.as})
		if err != nil {
			return err
		}
		return secretListing.print(c.app, secrets, c.asJSON)
	})
}

func (c *secretCommand) remove(ctx context.Context, args []string) error {
	request := admin.CredentialsRequest{Source: args[0], As: c.as, Name: args[1]}
	if _, err := runOp(ctx, c.app, admin.RemoveSecret, request); err != nil {
		return err
	}
	c.err.Printf("Removed %s for %s.\n", request.Name, c.as)
	return nil
}
