package meta

import (
	"fmt"

	"github.com/qssfs/qssfs/internal/codec"
)

// Load decodes the value of key into rec, and reports whether there was one.
func Load(r Reader, key string, rec codec.Record) (bool, error) {
	value, err := r.Get(key)
	if value == nil || err != nil {
		return false, err
	}
	return true, decode(key, value, rec)
}

// Require is Load for a key that another record refers to: its absence is damage.
func Require(r Reader, key string, rec codec.Record) error {
	found, err := Load(r, key, rec)
	if err == nil && !found {
		return codec.Corruptf("the metadata has lost key %s", describe(key))
	}
	return err
}

// Each decodes the records in a range in turn, until visit returns false. A record
// that does not decode ends it with an error.
func Each[T any, R interface {
	*T
	codec.Record
}](r Reader, keys Range, visit func(key string, rec *T) bool) error {
	var bad error
	err := r.Scan(keys.From, keys.To, func(key string, value []byte) bool {
		rec := new(T)
		bad = decode(key, value, R(rec))
		return bad == nil && visit(key, rec)
	})
	if bad != nil {
		return bad
	}
	return err
}

func decode(key string, value []byte, rec codec.Record) error {
	if err := codec.Decode(value, rec); err != nil {
		return fmt.Errorf("metadata key %s: %w", describe(key), err)
	}
	return nil
}

// describe shows a key as its kind and the rest in hex.
func describe(key string) string {
	if key == "" || key[0] == '_' {
		return fmt.Sprintf("%q", key)
	}
	return fmt.Sprintf("%q+%x", key[0], key[1:])
}
