package js

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"time"
)

const (
	engineVersion = "3.7.1"
	engineDigest  = "4dc2ff0d041a35fa89e2b08158c4fd4b625aafd134a297eb8da33a99f776ee21"
	enginePackage = "quickjs-wasi@" + engineVersion
	engineFile    = "quickjs.wasm"

	// maxEngineSize bounds what is read of a file that may be the engine.
	maxEngineSize = 4 << 20
	fetchTimeout  = 2 * time.Minute
	// fetchPause follows a failed fetch, since every retry of a plugin and every script asks again.
	fetchPause = time.Minute
)

// engine returns the engine's module, which it looks for until it has found it.
func (b *bundler) engine(ctx context.Context) ([]byte, error) {
	select {
	case b.engineLock <- struct{}{}:
		defer func() { <-b.engineLock }()
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
	var err error
	if b.foundEngine == nil {
		b.foundEngine, err = b.findEngine(ctx)
	}
	return b.foundEngine, err
}

func (b *bundler) findEngine(ctx context.Context) ([]byte, error) {
	if b.enginePath != "" {
		engine, err := readEngine(b.enginePath)
		if err != nil {
			return nil, fmt.Errorf("js.engine must be the file %s of the npm package %s: %w", engineFile, enginePackage, err)
		}
		return engine, nil
	}
	cached := cachedEnginePath()
	for _, path := range []string{engineBesideProgram(), cached} {
		if engine, err := readEngine(path); err == nil {
			return engine, nil
		}
	}
	if time.Now().Before(b.nextFetch) {
		return nil, b.fetchErr
	}
	engine, err := fetchEngine(ctx)
	if err != nil && ctx.Err() != nil {
		return nil, context.Cause(ctx)
	}
	if err != nil {
		b.nextFetch = time.Now().Add(fetchPause)
		b.fetchErr = fmt.Errorf("the JavaScript engine is not installed, and npm did not fetch it (%w): take %s from a release "+
			"archive or from the npm package %s, and put it beside this program or name it as js.engine", err, engineFile, enginePackage)
		return nil, b.fetchErr
	}
	if cached != "" {
		_ = writeAtomically(cached, engine) // The next start then fetches it again.
	}
	return engine, nil
}

// engineBesideProgram follows links, since a program on PATH is often a link into its archive's folder.
func engineBesideProgram() string {
	program, err := os.Executable()
	if err == nil {
		program, err = filepath.EvalSymlinks(program)
	}
	if err != nil {
		return ""
	}
	return filepath.Join(filepath.Dir(program), engineFile)
}

func cachedEnginePath() string {
	cache, err := os.UserCacheDir()
	if err != nil {
		return ""
	}
	return filepath.Join(cache, "meshlite", "quickjs-wasi-"+engineVersion+".wasm")
}

// readEngine takes the file, or the folder that has it.
func readEngine(path string) ([]byte, error) {
	if info, err := os.Stat(path); err == nil && info.IsDir() {
		path = filepath.Join(path, engineFile)
	}
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return checkedEngine(file, path)
}

func checkedEngine(from io.Reader, name string) ([]byte, error) {
	engine, err := io.ReadAll(io.LimitReader(from, maxEngineSize))
	if err != nil {
		return nil, err
	}
	sum := sha256.Sum256(engine)
	if digest := hex.EncodeToString(sum[:]); digest != engineDigest {
		return nil, fmt.Errorf("%s has the sha256 %s, and not %s", name, digest, engineDigest)
	}
	return engine, nil
}

// fetchEngine has npm download the package's archive, which runs none of its code.
func fetchEngine(ctx context.Context) ([]byte, error) {
	folder, err := os.MkdirTemp("", "meshlite-engine-")
	if err != nil {
		return nil, err
	}
	defer os.RemoveAll(folder)
	ctx, cancel := context.WithTimeout(ctx, fetchTimeout)
	defer cancel()
	npm := exec.CommandContext(ctx, "npm", "pack", "--ignore-scripts", "--loglevel=error", enginePackage)
	npm.Dir = folder
	npm.WaitDelay = time.Second
	_, err = npm.Output()
	if exit, ok := errors.AsType[*exec.ExitError](err); ok && len(exit.Stderr) > 0 {
		firstLine, _, _ := bytes.Cut(exit.Stderr, []byte("\n"))
		return nil, fmt.Errorf("%.300s", firstLine)
	}
	if err != nil {
		return nil, err
	}
	return unpackEngine(filepath.Join(folder, "quickjs-wasi-"+engineVersion+".tgz"))
}

func unpackEngine(path string) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	unzipped, err := gzip.NewReader(file)
	if err != nil {
		return nil, err
	}
	archive := tar.NewReader(unzipped)
	for {
		header, err := archive.Next()
		if err != nil {
			return nil, fmt.Errorf("look for %s in the package: %w", engineFile, err)
		}
		if header.Name == "package/"+engineFile {
			return checkedEngine(archive, "the package's "+engineFile)
		}
	}
}

func writeAtomically(path string, data []byte) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	temporary := fmt.Sprintf("%s.%d", path, os.Getpid())
	defer os.Remove(temporary)
	if err := os.WriteFile(temporary, data, 0o644); err != nil {
		return err
	}
	return os.Rename(temporary, path)
}
