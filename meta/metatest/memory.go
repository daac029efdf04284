// Package metatest holds a meta.Backend in memory for tests to crash, and the
// suite that every Backend must pass.
package metatest

import (
	"context"
	"iter"
	"slices"
	"sync"

	"github.com/tidwall/btree"

	"github.com/qssfs/qssfs/meta"
)

// Memory is a Backend whose every change is durable at once. Its zero value is
// empty, and it can be used again after Close.
type Memory struct {
	// Hook, if set, runs before each step of an Apply, and may call Clone. An
	// error from it ends the Apply, leaving the earlier steps.
	Hook func() error
	// Step is how many changes make a step. Zero means one.
	Step int

	mu   sync.Mutex
	tree btree.Map[string, []byte]
}

var _ meta.Backend = (*Memory)(nil)

// Clone returns what a crash now would leave, with no Hook.
func (m *Memory) Clone() *Memory {
	m.mu.Lock()
	defer m.mu.Unlock()
	return &Memory{Step: m.Step, tree: *m.tree.Copy()}
}

// Get implements meta.Backend.
func (m *Memory) Get(key string) ([]byte, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	value, _ := m.tree.Get(key)
	return value, nil
}

// Scan implements meta.Backend.
func (m *Memory) Scan(from, to string, visit func(string, []byte) bool) error {
	m.Clone().tree.Ascend(from, func(key string, value []byte) bool { return key < to && visit(key, value) })
	return nil
}

// Apply implements meta.Backend.
func (m *Memory) Apply(changes iter.Seq2[string, []byte]) error {
	done := 0
	for key, value := range changes {
		if m.Hook != nil && done%max(m.Step, 1) == 0 {
			if err := m.Hook(); err != nil {
				return err
			}
		}
		done++
		if m.mu.Lock(); value == nil {
			m.tree.Delete(key)
		} else {
			m.tree.Set(key, slices.Clone(value))
		}
		m.mu.Unlock()
	}
	return nil
}

type snapshot struct{ meta.Reader }

func (snapshot) Close() {}

// Snapshot implements meta.Backend.
func (m *Memory) Snapshot() (meta.Snapshot, error) { return snapshot{m.Clone()}, nil }

// Prefetch implements meta.Backend.
func (*Memory) Prefetch([]string) {}

// Verify implements meta.Backend.
func (*Memory) Verify(context.Context) error { return nil }

// Compact implements meta.Backend.
func (*Memory) Compact(context.Context) error { return nil }

// Close implements meta.Backend.
func (*Memory) Close() error { return nil }
