package meta

import (
	"encoding/binary"
	"unsafe"

	"github.com/qssfs/qssfs/header"
	"github.com/qssfs/qssfs/internal/codec"
)

// In a backend each value ends in a checksum of its key and itself. Only the
// store header has none: its form is fixed, and it has a copy to be compared with.

func valueSum(key string, value []byte) uint32 {
	return codec.Checksum(codec.Checksum(0, unsafe.Slice(unsafe.StringData(key), len(key))), value)
}

// sumValue returns a value as a backend keeps it.
func sumValue(key string, value []byte) []byte {
	if value == nil || key == header.Key {
		return value
	}
	return binary.LittleEndian.AppendUint32(append(make([]byte, 0, len(value)+4), value...), valueSum(key, value))
}

func checkValue(key string, stored []byte) ([]byte, error) {
	if stored == nil || key == header.Key {
		return stored, nil
	}
	n := len(stored) - 4
	if n <= 0 || valueSum(key, stored[:n]) != binary.LittleEndian.Uint32(stored[n:]) {
		return nil, &GapError{Range{key, key + "\x00"}, codec.Corruptf("the value of metadata key %s fails its checksum", describe(key))}
	}
	return stored[:n:n], nil
}

// checked reads a backend, verifying each value.
type checked struct{ raw Reader }

func (c checked) Get(key string) ([]byte, error) {
	stored, err := c.raw.Get(key)
	if err != nil {
		return nil, err
	}
	return checkValue(key, stored)
}

func (c checked) Scan(from, to string, visit func(string, []byte) bool) error {
	var bad error
	err := c.raw.Scan(from, to, func(key string, stored []byte) bool {
		var value []byte
		value, bad = checkValue(key, stored)
		return bad == nil && visit(key, value)
	})
	if bad != nil {
		return bad
	}
	return err
}
