package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"

	"github.com/meshlite/meshlite/cmd/meshlite/internal/admin"
	"github.com/meshlite/meshlite/cmd/meshlite/internal/config"
	"github.com/meshlite/meshlite/cmd/meshlite/internal/human"
	"github.com/meshlite/meshlite/cmd/meshlite/internal/paths"
	"github.com/meshlite/meshlite/runtime"
	"github.com/meshlite/meshlite/store"
)

func newStoreCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:     "store",
		Short:   "Back up, restore, check and compact the store",
		Example: "meshlite store backup node.bak\nmeshlite store restore node.bak",
	}
	cmd.AddCommand(newStoreBackupCommand(a), newStoreRestoreCommand(a), newStoreCheckCommand(a), newStoreCompactCommand(a))
	return cmd
}

type storeBackupCommand struct {
	*app
	force bool
}

func newStoreBackupCommand(a *app) *cobra.Command {
	c := &storeBackupCommand{app: a}
	cmd := &cobra.Command{
		Use:   "backup FILE",
		Short: "Write a backup, whether or not the node is running",
		Long: `Write a backup to a file, or to stdout (-), whether or not the node is running. It holds
the node's key and its logins, so keep it secret unless the store is encrypted.`,
		Example: "meshlite store backup node.bak\nmeshlite store backup - | gzip > node.bak.gz",
		Args:    argsBetween(1, 1),
		RunE:    runE(c.run),
	}
	cmd.Flags().BoolVar(&c.force, "force", false, "replace FILE even if it is not an earlier backup")
	return cmd
}

func (c *storeBackupCommand) run(ctx context.Context, args []string) error {
	switch {
	case args[0] != "-":
		return c.backUpToFile(ctx, args[0])
	case c.out.IsTerminal():
		return usagef("a backup is binary; send it to a file or a pipe")
	default:
		return c.backUp(ctx, c.out.Raw())
	}
}

// backUpToFile replaces the file only with a backup that is whole and sound.
func (c *storeBackupCommand) backUpToFile(ctx context.Context, path string) error {
	if err := c.checkReplaceable(ctx, path); err != nil {
		return err
	}
	temp, report, err := c.checkedBackup(ctx, filepath.Dir(path))
	defer os.Remove(temp)
	if err != nil {
		return err
	}
	if err := os.Rename(temp, path); err != nil {
		return err
	}
	c.err.Printf("Wrote %s: %s.\n", path, describeStore(report))
	return nil
}

// checkReplaceable fails if a backup at path would destroy something else.
func (c *storeBackupCommand) checkReplaceable(ctx context.Context, path string) error {
	old, err := os.Stat(path)
	if err != nil {
		return nil // there is nothing to replace, or the writing reports why not
	}
	cfg, _ := c.config.Read() // backUp reports a broken file
	if paths.SameFile(path, store.Path(cfg.DataDir)) {
		return fmt.Errorf("%s is the store itself", path)
	}
	if !old.Mode().IsRegular() {
		return fmt.Errorf("%s is not a regular file; give - to write to stdout", path)
	}
	if _, err := store.Check(ctx, path); err != nil && old.Size() > 0 && !c.force {
		return fmt.Errorf("%s exists, and is not an earlier backup; --force replaces it", path)
	}
	return nil
}

// checkedBackup writes a backup to a new file in dir, and checks it. The caller removes it.
func (a *app) checkedBackup(ctx context.Context, dir string) (path string, report store.Report, err error) {
	path, err = writeTemp(dir, func(w io.Writer) error { return a.backUp(ctx, w) })
	if err == nil {
		report, err = store.Check(ctx, path)
	}
	return path, report, err
}

// backUp needs no node: with none running, it reads the store itself.
func (a *app) backUp(ctx context.Context, w io.Writer) error {
	cfg, cfgErr := a.config.Read()
	client, err := a.launcher.ConnectOrOpen(ctx, cfg.DataDir, func() error {
		if cfgErr != nil {
			return cfgErr
		}
		return backUpStopped(ctx, cfg.Config, w)
	})
	if client == nil {
		return err
	}
	report, err := client.Backup(ctx, w)
	if err != nil {
		return err
	}
	// A node takes a key only when it starts, so the file may promise more than the backup has.
	switch configured := admin.KeyDigest(cfg.Store.EncryptionKey); {
	case cfgErr != nil && report.KeyDigest == "":
		a.err.Warnf("the running node's store and its backups are not encrypted, and the configuration cannot be read: %v", cfgErr)
	case cfgErr != nil || configured == "" || configured == report.KeyDigest:
	case report.KeyDigest == "":
		a.err.Warnf("the running node's store and its backups are not encrypted: restart the node to apply store.encryptionKey")
	default:
		a.err.Warnf("the running node's store and its backups are encrypted with an earlier key: restart the node to apply store.encryptionKey")
	}
	return nil
}

func backUpStopped(ctx context.Context, cfg runtime.Config, w io.Writer) error {
	if _, err := existingStorePath(cfg.DataDir); err != nil && len(cfg.Store.Etcd) == 0 {
		return err
	}
	if err := config.MakeDataDir(cfg.DataDir); err != nil {
		return err
	}
	return store.Backup(ctx, store.Path(cfg.DataDir), w, store.BackupOptions{Store: cfg.Store})
}

type storeRestoreCommand struct {
	*app
	force bool
}

func newStoreRestoreCommand(a *app) *cobra.Command {
	c := &storeRestoreCommand{app: a}
	cmd := &cobra.Command{
		Use:   "restore FILE",
		Short: "Make a backup the store of a node that is stopped",
		Long: `Make a backup, in a file or on stdin (-), the store of a node that is stopped. If the
configuration names etcd, the shared state goes there, so a backup and a restore move
data between the two back ends.`,
		Example: "meshlite store restore node.bak\nmeshlite store restore node.bak --config with-etcd.json",
		Args:    argsBetween(1, 1),
		RunE:    runE(c.run),
	}
	cmd.Flags().BoolVar(&c.force, "force", false, "replace a store that already holds data")
	return cmd
}

func (c *storeRestoreCommand) run(ctx context.Context, args []string) error {
	path := args[0]
	cfg, err := c.config.Read()
	if err != nil {
		return err
	}
	if path != "-" && !paths.Exists(path) {
		return fmt.Errorf("there is no file %s", path)
	}
	newNodeErr := c.launcher.EnsureDataDir() // which warns of a folder that has no node
	dataDirErr := config.MakeDataDir(cfg.DataDir)
	if err := errors.Join(newNodeErr, dataDirErr); err != nil {
		return err
	}
	origin := path
	if path == "-" {
		origin = "stdin"
		path, err = writeTemp(cfg.DataDir, func(w io.Writer) error {
			_, err := io.Copy(w, c.in.Reader(ctx))
			return err
		})
		defer os.Remove(path)
		if err != nil {
			return err
		}
	}
	options := store.RestoreOptions{Store: cfg.Store, Force: c.force}
	report, err := store.Restore(ctx, path, store.Path(cfg.DataDir), options)
	if err != nil {
		return fmt.Errorf("restore from %s: %w", origin, withStoreAdvice(err))
	}
	c.err.Printf("Restored %s.\n", human.Count(report.Keys, "key"))
	c.err.Printf("Any task or run that was unfinished at the backup goes on from there, and repeats what it has done since.\n")
	return nil
}

type storeCheckCommand struct {
	*app
	asJSON bool
}

func newStoreCheckCommand(a *app) *cobra.Command {
	c := &storeCheckCommand{app: a}
	cmd := &cobra.Command{
		Use:     "check [FILE]",
		Short:   "Verify the store, or a backup",
		Long:    "Verify the store, or a backup. For a running node it verifies a fresh backup.",
		Example: "meshlite store check\nmeshlite store check node.bak",
		Args:    argsBetween(0, 1),
		RunE:    runE(c.run),
	}
	addJSONFlag(cmd, &c.asJSON)
	return cmd
}

func (c *storeCheckCommand) run(ctx context.Context, args []string) error {
	var report store.Report
	var err error
	if len(args) > 0 {
		report, err = store.Check(ctx, args[0])
	} else {
		report, err = c.checkNodeStore(ctx)
	}
	if err != nil {
		return err
	}
	if c.asJSON {
		return c.out.JSON(report)
	}
	c.out.Line("ok: " + describeStore(report))
	return nil
}

// checkNodeStore checks the data folder's store, or a fresh backup of it if a node holds it.
func (c *storeCheckCommand) checkNodeStore(ctx context.Context) (store.Report, error) {
	cfg, cfgErr := c.config.Read()
	_, err := admin.Connect(ctx, cfg.DataDir)
	if errors.Is(err, admin.ErrNoAnswer) {
		return store.Report{}, err
	}
	if err == nil {
		temp, report, err := c.checkedBackup(ctx, cfg.DataDir)
		_ = os.Remove(temp) // there is none if it could not be created
		return report, err
	}
	if cfgErr != nil {
		return store.Report{}, cfgErr
	}
	path, err := existingStorePath(cfg.DataDir)
	if err != nil {
		return store.Report{}, err
	}
	return store.Check(ctx, path)
}

type storeCompactCommand struct{ *app }

func newStoreCompactCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use:     "compact",
		Short:   "Shrink the store file of a node that is stopped",
		Example: "meshlite store compact",
		Args:    argsBetween(0, 0),
		RunE:    runE(storeCompactCommand{a}.run),
	}
}

func (c storeCompactCommand) run(ctx context.Context, _ []string) error {
	cfg, err := c.config.Read()
	if err != nil {
		return err
	}
	path, err := existingStorePath(cfg.DataDir)
	if err != nil {
		return err
	}
	before, after, err := store.Compact(ctx, path)
	if err != nil {
		return withStoreAdvice(err)
	}
	c.err.Printf("Compacted the store from %s to %s.\n", human.Bytes(int64(before.File)), human.Bytes(int64(after.File)))
	return nil
}

// existingStorePath returns the path of a store that must be there already.
func existingStorePath(dataDir string) (string, error) {
	path := store.Path(dataDir)
	if !paths.Exists(path) {
		return "", fmt.Errorf("there is no store in %s", dataDir)
	}
	return path, nil
}

func describeStore(r store.Report) string {
	return fmt.Sprintf("%s, %s of data in a file of %s", human.Count(r.Keys, "key"), human.Bytes(int64(r.Data)), human.Bytes(int64(r.File)))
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

// writeTemp has write fill a new file in dir, which only its owner can read. The caller
// removes it, even after an error.
func writeTemp(dir string, write func(io.Writer) error) (path string, err error) {
	file, err := os.CreateTemp(dir, ".meshlite-backup-*")
	if failure, ok := errors.AsType[*os.PathError](err); ok {
		err = failure.Err // its path is one that the user never gave
	}
	if err != nil {
		return "", fmt.Errorf("cannot write in %s: %w", dir, err)
	}
	writeErr := write(file)
	syncErr := file.Sync()
	closeErr := file.Close()
	return file.Name(), errors.Join(writeErr, syncErr, closeErr)
}
