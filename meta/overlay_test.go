package meta

import (
	"errors"
	"slices"
	"testing"
)

// gapped holds the key "b", and then damage from "d" to "f".
type gapped struct{ Reader }

func (gapped) Scan(_, _ string, visit func(string, []byte) bool) error {
	if !visit("b", []byte{1}) {
		return nil
	}
	return &GapError{Range{"d", "f"}, errors.New("damage")}
}

func TestScanVisitsTheOverlaysKeysUpToAGap(t *testing.T) {
	o := newOverlay(gapped{})
	for _, key := range []string{"a", "c", "e", "g"} {
		o.apply(change{key: key, value: []byte{1}})
	}
	for _, last := range []string{"c", "z"} {
		var seen []string
		err := o.Scan("a", "z", func(key string, _ []byte) bool {
			seen = append(seen, key)
			return key != last
		})
		if !slices.Equal(seen, []string{"a", "b", "c"}) || (err == nil) != (last == "c") {
			t.Errorf("stopping at %s: %v, %v", last, seen, err)
		}
	}
}
