// Package linearmemory provides guests' linear memories, within a limit each and a budget for all.
// A [Memory] does the accounting, and its region holds the bytes.
package linearmemory

import (
	"fmt"

	"github.com/tetratelabs/wazero/experimental"

	"github.com/meshlite/meshlite/tool"
)

// A Budget is the memory that all instances share.
type Budget interface {
	// Take reserves n bytes, or says why it cannot.
	Take(n int) error
	// Release undoes a Take.
	Release(n int)
}

// A Memory is the allocator of one instance. It is not safe for concurrent use.
type Memory struct {
	limit   tool.Size
	budget  Budget
	image   *Image
	region  region
	size    int   // of the linear memory
	charged int   // that, and what the host holds for the guest
	err     error // why memory was last refused
}

// New returns a memory that will start with an image.
func New(limit tool.Size, budget Budget, image *Image) *Memory {
	return &Memory{limit: limit, budget: budget, image: image}
}

// Allocate implements [experimental.MemoryAllocator]. A module has one memory at the most.
func (m *Memory) Allocate(_, _ uint64) experimental.LinearMemory { return m }

// Reallocate grows the memory to size bytes, or returns nil and leaves the reason in [Memory.Err].
func (m *Memory) Reallocate(size uint64) []byte {
	growth := int(size) - m.size
	if err := m.Charge(growth); err != nil {
		return nil
	}
	data, err := m.region.grow(int(size), int(m.limit))
	if err == nil && m.size == 0 {
		err = m.image.LoadInto(data)
	}
	if err != nil {
		m.Refund(growth)
		m.err = fmt.Errorf("the system gave no more memory: %w", err)
		return nil
	}
	m.size = int(size)
	return data
}

// Free does nothing. wazero calls it while the guest is still on the stack, and
// not at all if instantiation fails; the owner calls Close instead.
func (m *Memory) Free() {}

// Charge counts n bytes that the host holds for the guest as part of its memory.
func (m *Memory) Charge(n int) error {
	if n < 0 || tool.Size(m.charged)+tool.Size(n) > m.limit {
		m.err = fmt.Errorf("its memory limit is %s", m.limit)
		return m.err
	}
	if err := m.budget.Take(n); err != nil {
		m.err = err
		return err
	}
	m.charged += n
	return nil
}

// Refund undoes a Charge.
func (m *Memory) Refund(n int) {
	m.charged -= n
	m.budget.Release(n)
}

// Err returns why memory was last refused, or nil if it never was.
func (m *Memory) Err() error { return m.err }

// Close gives the memory back. No guest code may run afterwards.
func (m *Memory) Close() {
	m.region.free()
	m.Refund(m.charged)
}
