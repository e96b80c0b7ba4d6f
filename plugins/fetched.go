package plugins

// This file has the modules that [Spec.Fetch] gives. Their owner keeps them, so the disk cache need not.

import (
	"context"
	"fmt"
	"os"
	"path/filepath"

	"github.com/meshlite/meshlite/tool"
)

// loadFetched is loadModule for a spec with Fetch. It does not read a module that the disk cache
// has: that is checked when it is compiled, which a listing does not need.
func (h *Host) loadFetched(ctx context.Context, spec *Spec) (*module, error) {
	digest := spec.pinnedDigest()
	files, err := h.holdModuleFiles(digest)
	if err != nil {
		return nil, err
	}
	if info, err := os.Stat(filepath.Join(files.Dir, moduleFile)); err == nil {
		return &module{digest: digest, size: tool.Size(info.Size()), files: files, fetch: spec.Fetch}, nil
	}
	mod, err := h.loadModule(ctx, spec)
	files.Release()
	if err != nil {
		h.disk.Remove(moduleEntryPrefix + digest)
		return nil, err
	}
	mod.fetch = spec.Fetch
	return mod, nil
}

// fetchAgain returns a module whose cached copy is lost or damaged, and repairs that.
func (m *module) fetchAgain() ([]byte, error) {
	ctx, cancel := context.WithTimeout(context.Background(), reloadTimeout)
	defer cancel()
	wasm, err := m.fetch(ctx)
	if err == nil && digestOf(wasm) != m.digest {
		err = fmt.Errorf("its sha256 is not %s", m.digest)
	}
	if err != nil {
		return nil, fmt.Errorf("fetch the module, whose cached copy is lost: %w", err)
	}
	_ = m.files.Write(moduleFile, wasm) // If this fails, the next read fetches it again.
	return wasm, nil
}

// discardUnlessListed removes from the disk cache all that it has of a module which has failed to
// start, unless a plugin has the module now, or has listed its tools before.
func (h *Host) discardUnlessListed(mod *module) {
	if !h.disk.IsEmpty(listingEntryPrefix+mod.digest) || !h.disk.Remove(moduleEntryPrefix+mod.digest) {
		return
	}
	h.disk.Remove(listingEntryPrefix + mod.digest)
	if entry := mod.newCodeEntry.Load(); entry != nil {
		h.disk.Remove(*entry)
	}
}
