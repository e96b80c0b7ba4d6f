package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/spf13/cobra"

	"github.com/meshlite/meshlite/store"
)

func (a *app) restoreCommand() *cobra.Command {
	var force bool
	cmd := &cobra.Command{
		Use:   "restore FILE",
		Short: "Make a backup the store of a node that is stopped",
		Long: `Make a backup, in a file or on stdin (-), the store of a node that is stopped. If the
configuration names etcd, the shared state goes there, so a backup and a restore move
data between the two back ends.`,
		Example: "meshlite store restore node.bak\nmeshlite store restore node.bak --config with-etcd.json",
		Args:    takes(1, 1),
		RunE:    func(cmd *cobra.Command, args []string) error { return a.restore(cmd.Context(), args[0], force) },
	}
	cmd.Flags().BoolVar(&force, "force", false, "replace a store that already holds data")
	return cmd
}

func (a *app) restore(ctx context.Context, path string, force bool) error {
	cfg, err := a.readConfig()
	if err != nil {
		return err
	}
	if path != "-" && !exists(path) {
		return fmt.Errorf("there is no file %s", path)
	}
	if err := errors.Join(a.ensureDataDir(), makeDataDir(cfg.DataDir)); err != nil {
		return err
	}
	named := path
	if path == "-" {
		named = "stdin"
		path, err = spool(cfg.DataDir, func(w io.Writer) error {
			_, err := io.Copy(w, a.in.Reader(ctx))
			return err
		})
		defer os.Remove(path)
		if err != nil {
			return err
		}
	}
	options := store.RestoreOptions{Store: cfg.Store, Force: force}
	report, err := store.Restore(ctx, path, store.Path(cfg.DataDir), options)
	if err != nil {
		return fmt.Errorf("restore from %s: %w", named, withStoreAdvice(err))
	}
	a.err.Printf("Restored %s.\n", count(report.Keys, "key"))
	return nil
}
