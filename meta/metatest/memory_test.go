package metatest

import (
	"errors"
	"testing"

	"github.com/qssfs/qssfs/meta"
)

func TestMemoryIsABackend(t *testing.T) {
	Run(t, func(*testing.T) Opener {
		m := new(Memory)
		return func() meta.Backend { return m }
	})
}

func TestFailedApplyLeavesAPrefix(t *testing.T) {
	m, crash := new(Memory), errors.New("crash")
	var seen []*Memory
	m.Hook = func() error {
		if seen = append(seen, m.Clone()); len(seen) == 2 {
			return crash
		}
		return nil
	}
	err := m.Apply(func(yield func(string, []byte) bool) { _ = yield("b", []byte{1}) && yield("a", []byte{2}) })
	if !errors.Is(err, crash) {
		t.Fatalf("Apply returned %v", err)
	}
	Changes{}.Require(t, seen[0])
	Changes{"b": {1}}.Require(t, m)
}
