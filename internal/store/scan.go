package store

import (
	"cmp"
	"context"

	"github.com/qssfs/qssfs/internal/codec"
	"github.com/qssfs/qssfs/meta"
)

// record is a pointer to a T that has a stored form.
type record[T any] interface {
	*T
	codec.Record
}

func keyIno(key string) Ino { return meta.KeyNumber[Ino](key) }

// current is a Reader for long work that needs no snapshot. Each call sees the
// state of its own moment, and a Scan's visit may call the store.
type current struct{ db *meta.DB }

func (c current) Get(key string) (value []byte, err error) {
	err = c.db.View(func(r meta.Reader) (err error) {
		value, err = r.Get(key)
		return err
	})
	return value, err
}

func (c current) Scan(from, to string, visit func(string, []byte) bool) error {
	const pageSize = 256
	for {
		var keys []string
		var values [][]byte
		err := c.db.View(func(r meta.Reader) error {
			return r.Scan(from, to, func(key string, value []byte) bool {
				keys, values = append(keys, key), append(values, value)
				return len(keys) < pageSize
			})
		})
		for i, key := range keys {
			if !visit(key, values[i]) {
				return nil
			}
		}
		if err != nil || len(keys) < pageSize {
			return err
		}
		from = keys[len(keys)-1] + "\x00"
	}
}

// scan is meta.Each for a visit that can fail, in work that can be cancelled.
func scan[T any, R record[T]](ctx context.Context, r meta.Reader, keys meta.Range, visit func(key string, rec *T) error) error {
	var failure error
	err := meta.Each[T, R](r, keys, func(key string, rec *T) bool {
		if failure = ctx.Err(); failure == nil {
			failure = visit(key, rec)
		}
		return failure == nil
	})
	return cmp.Or(failure, err)
}
