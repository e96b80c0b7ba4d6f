package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/spf13/cobra"

	"github.com/meshlite/meshlite/internal/admin"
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

func describeStore(r store.Report) string {
	return fmt.Sprintf("%s, %s of data in a file of %s", count(r.Keys, "key"), byteCount(int64(r.Data)), byteCount(int64(r.File)))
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
		return store.Check(ctx, file[0])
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
	path, err := storePath(cfg.DataDir)
	if err != nil {
		return store.Report{}, err
	}
	return store.Check(ctx, path)
}

// storePath returns the path of a store that must be there already.
func storePath(dataDir string) (string, error) {
	path := store.Path(dataDir)
	if !exists(path) {
		return "", fmt.Errorf("there is no store in %s", dataDir)
	}
	return path, nil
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
			path, err := storePath(cfg.DataDir)
			if err != nil {
				return err
			}
			before, after, err := store.Compact(cmd.Context(), path)
			if err == nil {
				a.err.Printf("Compacted the store from %s to %s.\n", byteCount(int64(before.File)), byteCount(int64(after.File)))
			}
			return withStoreAdvice(err)
		},
	}
}

// spool has write fill a new file in dir, which only its owner can read. The caller
// removes it, even after an error.
func spool(dir string, write func(io.Writer) error) (path string, err error) {
	file, err := os.CreateTemp(dir, ".meshlite-backup-*")
	if failure, ok := errors.AsType[*os.PathError](err); ok {
		err = failure.Err // its path is one that the user never gave
	}
	if err != nil {
		return "", fmt.Errorf("cannot write in %s: %w", dir, err)
	}
	return file.Name(), errors.Join(write(file), file.Sync(), file.Close())
}
