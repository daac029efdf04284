package meta

import (
	"bytes"
	"context"
	"maps"

	"github.com/qssfs/qssfs/internal/codec"
)

// Mirror makes dst hold exactly the rows of src, then reads it back to compare. It
// writes only what differs, so a second call goes on where one was cut short. The
// state is left out, for Handover: dst holds no store until then.
func Mirror(ctx context.Context, dst Backend, src Reader, progress func(rows int)) error {
	err := differences(ctx, dst, src, progress, func(changes map[string][]byte) error { return dst.Apply(maps.All(changes)) })
	if err != nil {
		return err
	}
	stored, err := dst.Snapshot() // which does not answer from what Apply cached
	if err != nil {
		return err
	}
	defer stored.Close()
	return differences(ctx, stored, src, func(int) {}, func(changes map[string][]byte) error {
		return codec.Corruptf("%d keys of the copied metadata read back wrong", len(changes))
	})
}

// differences gives found, a page at a time, the changes that turn dst into src.
func differences(ctx context.Context, dst, src Reader, progress func(int), found func(map[string][]byte) error) error {
	const pageBytes, end = 2 << 20, "\xff"
	for from := ""; from < end; {
		changes, size, to := map[string][]byte{}, 0, end
		err := checked{src}.Scan(from, end, func(key string, value []byte) bool {
			if size >= pageBytes {
				to = key
				return false
			}
			changes[key], size = sumValue(key, value), size+len(key)+len(value)
			return true
		})
		if progress(len(changes)); err == nil {
			err = dst.Scan(from, to, func(key string, value []byte) bool {
				if want, ok := changes[key]; !ok {
					changes[key] = nil
				} else if bytes.Equal(want, value) {
					delete(changes, key)
				}
				return true
			})
		}
		if delete(changes, stateKey); err == nil && len(changes) > 0 {
			err = found(changes)
		}
		if err != nil {
			return err
		}
		if from = to; ctx.Err() != nil {
			return ctx.Err()
		}
	}
	return nil
}

// IsEmpty reports whether r holds no key at all.
func IsEmpty(r Reader) (empty bool, err error) {
	empty = true
	err = r.Scan("", "\xff", func(string, []byte) bool { empty = false; return false })
	return empty, err
}
