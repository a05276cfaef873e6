package wasm

import (
	"fmt"
	"runtime"
	"slices"
	"sync"
	"syscall"

	"github.com/tetratelabs/wazero/experimental"
)

// A budget is the memory that all calls may take together. Room for one whole call is set aside, and lent to one
// call at a time, so that calls which each wait for more cannot wait for ever.
type budget struct {
	mu       sync.Mutex
	free     uint64
	borrower *memory
	// freed is closed when a call gives its memory back.
	freed chan struct{}
	// spare holds mappings for the next calls. Most of a small call's time would otherwise go on page faults.
	spare sync.Pool
}

func newBudget(s Settings) *budget {
	return &budget{free: uint64(max(s.TotalMemoryMiB-s.MemoryMiB, 0)) << 20, freed: make(chan struct{})}
}

// take gives nil if m may grow by so much, and otherwise what to wait for. stuck says that waiting is of no use,
// since the borrower waits for m's call.
func (b *budget) take(m *memory, more uint64) (freed <-chan struct{}, stuck bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	switch {
	case b.borrower == m:
	case more <= b.free:
		b.free, m.taken = b.free-more, m.taken+more
	case b.borrower == nil:
		b.borrower = m
	default:
		for above := m.in.parent; above != nil; above = above.parent {
			stuck = stuck || b.borrower == &above.memory
		}
		return b.freed, stuck
	}
	return nil, false
}

func (b *budget) giveBack(m *memory) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.free += m.taken; b.borrower == m {
		b.borrower = nil
	}
	close(b.freed)
	b.freed = make(chan struct{})
}

// A mapping is address space for the largest memory. Only the pages that were used take room, and growing copies nothing.
type mapping struct {
	data []byte
	// dirty is how much of it earlier calls have used.
	dirty   int
	cleanup runtime.Cleanup
}

// maxSpareBytes keeps one large call from leaving the sidecar large.
const maxSpareBytes = 16 << 20

// memory is an instance's linear memory.
type memory struct {
	in *instance
	*mapping
	// size is what the guest has, paid what the budget has allowed, and taken the part of that which was not lent.
	size, paid, taken, limit uint64
	// refused says that the guest wanted more than its limit, and crowded more than was left.
	refused, crowded bool
}

func unmap(data []byte) { _ = syscall.Munmap(data) } // It fails only for what is no mapping.

func (m *memory) reserve() error {
	if m.mapping, _ = m.in.tool.manager.memory.spare.Get().(*mapping); m.mapping != nil {
		return nil
	}
	data, err := syscall.Mmap(-1, 0, int(m.limit), syscall.PROT_READ|syscall.PROT_WRITE, syscall.MAP_PRIVATE|syscall.MAP_ANON)
	if err != nil {
		return fmt.Errorf("its memory cannot be had: %w", err)
	}
	m.mapping = &mapping{data: data}
	m.cleanup = runtime.AddCleanup(m.mapping, unmap, data) // For when the pool drops it.
	return nil
}

// pay waits until the budget allows the memory to have this size.
func (m *memory) pay(size uint64) bool {
	for size > m.paid {
		freed, stuck := m.in.tool.manager.memory.take(m, size-m.paid)
		switch {
		case freed == nil:
			m.paid = size
			continue
		case stuck:
			m.crowded = true
			return false
		}
		m.in.leaveCore()
		select {
		case <-freed:
		case <-m.in.ctx.Done():
			return false
		}
	}
	return true
}

// Allocate implements experimental.MemoryAllocator.
func (m *memory) Allocate(_, _ uint64) experimental.LinearMemory { return m }

// Reallocate implements experimental.LinearMemory.
func (m *memory) Reallocate(size uint64) []byte {
	if size > m.limit {
		m.refused = true
		return nil
	}
	if !m.pay(size) {
		return nil
	}
	clear(m.data[min(int(m.size), m.dirty):min(int(size), m.dirty)])
	m.size = size
	return slices.Clip(m.data[:size])
}

// Free implements experimental.LinearMemory. A guest that exits frees its memory while the host may
// still be using it, so that is left to release.
func (*memory) Free() {}

func (m *memory) release() {
	all := m.in.tool.manager.memory
	if m.dirty = max(m.dirty, int(m.size)); m.dirty <= maxSpareBytes {
		all.spare.Put(m.mapping)
	} else {
		m.cleanup.Stop()
		unmap(m.data)
	}
	all.giveBack(m)
}
