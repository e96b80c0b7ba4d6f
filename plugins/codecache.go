package plugins

import (
	"errors"
	"fmt"
	"syscall"
	"time"

	"github.com/meshlite/meshlite/tool"
)

// The disk cache has three kinds of entry, each named by a prefix and a digest.
const (
	// A module can be copied again from where it came from, so it is the first to be evicted.
	moduleEntryPrefix = "module-"
	// The descriptions of a module, by its digest.
	listingEntryPrefix = "listing-"
	// Machine code, by the digest of the metered module. That has neither custom sections nor a
	// large module's data, so modules that differ only in those are compiled once.
	codeEntryPrefix = "code-"
)

// errNotCached says that a module would have to be compiled.
var errNotCached = errors.New("the module's code is not in the disk cache")

// loadOrCompile makes the code ready. Loads have slots of their own, so that a call to an installed
// plugin never queues behind the compilation of somebody's uploads.
func (c *compiledCode) loadOrCompile() error {
	err := c.compileInSlot(c.host.loadSlots, false)
	if !errors.Is(err, errNotCached) {
		return err
	}
	// A group has only so many places in the host's queue, so its uploads delay another's by one round at most.
	if group := c.module.group; group != nil {
		group.compileQueue <- struct{}{}
		defer func() { <-group.compileQueue }()
	}
	// The module is metered again, since a long queue of metered ones would fill the memory.
	return c.compileInSlot(c.host.compileSlots, true)
}

// compileInSlot waits for a slot, and then does nothing if everyone has given up meanwhile.
func (c *compiledCode) compileInSlot(slots chan struct{}, mayCompile bool) error {
	host := c.host
	slots <- struct{}{}
	defer func() { <-slots }()

	host.mu.Lock()
	abandoned := c.holds == 1
	if abandoned {
		c.unregisterLocked()
	}
	host.mu.Unlock()
	if abandoned {
		return nil
	}
	host.evictCode()
	began := time.Now()
	err := c.compile(mayCompile)
	if group := c.module.group; group != nil && mayCompile {
		group.compileTime.Add(int64(time.Since(began)))
	}
	return err
}

// fetchMachineCode loads a metered module's code from the disk cache, or compiles it and puts it
// there. It is kept compressed: a Go plugin's is four times the size of its module, and takes a
// sixth of that on disk.
func (c *compiledCode) fetchMachineCode(metered []byte, mayCompile bool) error {
	entry := codeEntryPrefix + digestOf(metered)
	files, err := c.host.disk.Hold(entry)
	if err != nil {
		return fmt.Errorf("cache the compiled code: %w", err)
	}
	defer files.Release()
	if !files.HasPacked() {
		c.module.newCodeEntry.Store(&entry)
		if !mayCompile {
			return errNotCached
		}
	}
	unpacked, err := files.Unpack()
	if err == nil {
		defer unpacked.Close()
		err = c.compileWithCache(metered, unpacked.Dir)
	}
	if err == nil {
		_ = unpacked.Pack() // A failure only makes the next load slower.
		return nil
	}
	// The cache may be damaged, or the disk full. Neither is the module's fault.
	files.ErasePacked()
	err = c.compileWithCache(metered, "")
	if _, refused := errors.AsType[syscall.Errno](err); refused {
		return fmt.Errorf("compile the module: %w", err) // The system lacked memory for the code, which may pass.
	}
	if err != nil {
		return tool.Errorf(tool.Invalid, tool.NotRun, "the module is not valid: %w", err)
	}
	return nil
}
