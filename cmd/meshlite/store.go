package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"

	"github.com/meshlite/meshlite/internal/admin"
	"github.com/meshlite/meshlite/runtime"
	"github.com/meshlite/meshlite/store"
)

func (a *app) storeCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "store",
		Short:   "Back up, restore, check and compact the store",
		Example: "meshlite store backup node.bak\nmeshlite store restore node.bak",
	}
	cmd.AddCommand(a.backupCommand(), a.restoreCommand(), a.storeCheckCommand(), a.compactCommand())
	return cmd
}

func (a *app) backupCommand() *cobra.Command {
	var force bool
	cmd := &cobra.Command{
		Use:   "backup FILE",
		Short: "Write a backup, whether or not the node is running",
		Long: `Write a backup to a file, or to stdout (-), whether or not the node is running. It holds
the node's key and its logins, so keep it secret.`,
		Example: "meshlite store backup node.bak\nmeshlite store backup - | gzip > node.bak.gz",
		Args:    takes(1, 1),
		RunE: func(cmd *cobra.Command, args []string) error {
			switch {
			case args[0] != "-":
				return a.backUpToFile(cmd.Context(), args[0], force)
			case a.out.IsTerminal():
				return usagef("a backup is binary; send it to a file or a pipe")
			default:
				return a.backUp(cmd.Context(), a.out.Raw())
			}
		},
	}
	cmd.Flags().BoolVar(&force, "force", false, "replace FILE even if it is not an earlier backup")
	return cmd
}

// backUp needs no node: with none running, it reads the store itself.
func (a *app) backUp(ctx context.Context, w io.Writer) error {
	cfg, cfgErr := a.readConfig()
	client, err := a.reach(ctx, cfg.DataDir, momentary, func() error {
		if cfgErr != nil {
			return cfgErr
		}
		return backUpStopped(ctx, cfg.Config, w)
	})
	if client == nil {
		return err
	}
	return client.Backup(ctx, w)
}

func backUpStopped(ctx context.Context, cfg runtime.Config, w io.Writer) error {
	if len(cfg.Store.Etcd) == 0 && !exists(store.Path(cfg.DataDir)) {
		return fmt.Errorf("there is no store in %s", cfg.DataDir)
	}
	if err := makeDataDir(cfg.DataDir); err != nil {
		return err
	}
	file, err := store.Open(store.Path(cfg.DataDir))
	if err != nil {
		return err
	}
	defer file.Close()
	shared, err := store.Config(cfg.Store).Open(ctx)
	if err != nil {
		return err
	}
	if shared != nil {
		defer shared.Close()
	}
	return file.Backup(ctx, w, shared)
}

// checkedBackup writes a backup to a new file in dir, and checks it. The caller removes it.
func (a *app) checkedBackup(ctx context.Context, dir string) (path string, report store.Report, err error) {
	file, err := os.CreateTemp(dir, ".meshlite-backup-*")
	if err != nil {
		return "", report, err
	}
	if err = errors.Join(a.backUp(ctx, file), file.Sync(), file.Close()); err == nil {
		report, err = store.Check(file.Name())
	}
	return file.Name(), report, err
}

// backUpToFile replaces the file only with a backup that is whole and sound.
func (a *app) backUpToFile(ctx context.Context, path string, force bool) error {
	if old, err := os.Stat(path); err == nil {
		cfg, _ := a.readConfig() // backUp reports a broken file
		if sameFile(path, store.Path(cfg.DataDir)) {
			return fmt.Errorf("%s is the store itself", path)
		}
		if !old.Mode().IsRegular() {
			return fmt.Errorf("%s is not a regular file; give - to write to stdout", path)
		}
		if _, err := store.Check(path); err != nil && old.Size() > 0 && !force {
			return fmt.Errorf("%s exists, and is not an earlier backup; --force replaces it", path)
		}
	}
	fresh, report, err := a.checkedBackup(ctx, filepath.Dir(path))
	defer os.Remove(fresh)
	if err != nil {
		return err
	}
	if err := os.Rename(fresh, path); err != nil {
		return err
	}
	a.err.Printf("Wrote %s: %s.\n", path, describeStore(report))
	return nil
}

func describeStore(r store.Report) string {
	return fmt.Sprintf("%s, %s of data in a file of %s", count(r.Keys, "key"), byteCount(int64(r.Data)), byteCount(int64(r.File)))
}

func (a *app) restoreCommand() *cobra.Command {
	var force bool
	cmd := &cobra.Command{
		Use:   "restore FILE",
		Short: "Make a backup the store of a node that is stopped",
		Long: `Make a backup the store of a node that is stopped. If the configuration names etcd, the
shared state goes there, so a backup and a restore move data between the two back ends.`,
		Example: "meshlite store restore node.bak\nmeshlite store restore node.bak --config with-etcd.json",
		Args:    takes(1, 1),
		RunE: func(cmd *cobra.Command, args []string) error {
			cfg, err := a.readConfig()
			if err != nil {
				return err
			}
			if err := makeDataDir(cfg.DataDir); err != nil {
				return err
			}
			options := store.RestoreOptions{Store: store.Config(cfg.Store), Force: force}
			report, err := store.Restore(cmd.Context(), args[0], store.Path(cfg.DataDir), options)
			if err == nil {
				a.err.Printf("Restored %s.\n", count(report.Keys, "key"))
			}
			return withStoreAdvice(err)
		},
	}
	cmd.Flags().BoolVar(&force, "force", false, "replace a store that already holds data")
	return cmd
}

func withStoreAdvice(err error) error {
	switch {
	case errors.Is(err, store.ErrInUse):
		return fmt.Errorf("%w; stop the node first", err)
	case errors.Is(err, store.ErrNotEmpty):
		return fmt.Errorf("%w; --force replaces it", err)
	default:
		return err
	}
}

func (a *app) storeCheckCommand() *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use:     "check [FILE]",
		Short:   "Verify the store, or a backup",
		Long:    "Verify the store, or a backup. For a running node it verifies a fresh backup.",
		Example: "meshlite store check\nmeshlite store check node.bak",
		Args:    takes(0, 1),
		RunE: func(cmd *cobra.Command, args []string) error {
			report, err := a.checkStore(cmd.Context(), args)
			switch {
			case err != nil:
				return err
			case asJSON:
				return a.out.JSON(report)
			default:
				a.out.Line("ok: " + describeStore(report))
				return nil
			}
		},
	}
	jsonFlag(cmd, &asJSON)
	return cmd
}

func (a *app) checkStore(ctx context.Context, file []string) (store.Report, error) {
	if len(file) > 0 {
		return store.Check(file[0])
	}
	cfg, cfgErr := a.readConfig()
	if _, err := admin.Connect(ctx, cfg.DataDir); err == nil {
		fresh, report, err := a.checkedBackup(ctx, cfg.DataDir)
		_ = os.Remove(fresh) // there is none if it could not be created
		return report, err
	}
	if cfgErr != nil {
		return store.Report{}, cfgErr
	}
	return store.Check(store.Path(cfg.DataDir))
}

func (a *app) compactCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "compact",
		Short:   "Shrink the store file of a node that is stopped",
		Example: "meshlite store compact",
		Args:    takes(0, 0),
		RunE: func(cmd *cobra.Command, _ []string) error {
			cfg, err := a.readConfig()
			if err != nil {
				return err
			}
			before, after, err := store.Compact(cmd.Context(), store.Path(cfg.DataDir))
			if err == nil {
				a.err.Printf("Compacted the store from %s to %s.\n", byteCount(int64(before.File)), byteCount(int64(after.File)))
			}
			return withStoreAdvice(err)
		},
	}
}
