package store

import (
	"hash/maphash"

	"github.com/qssfs/qssfs/meta"
)

// An audit shares keys among auditParts by their hash, and keeps at most about
// auditKeys of them in memory.
const (
	auditParts = 1 << 14
	auditKeys  = 1 << 20
)

// audit calls found for each key whose amounts do not sum to zero. walk must add the
// same amounts each time that it is called.
//
// One walk keeps only a hash-weighted sum for each part. Further ones, which a sound
// store never needs, sum key by key within the parts that did not come to zero.
func audit[K comparable](walk func(add func(K, int64)) error, found func(key K, sum int64) error) error {
	seed := maphash.MakeSeed()
	parts := make([]struct{ sum, adds uint64 }, auditParts)
	locate := func(key K) (part int, weight uint64) {
		hash := maphash.Comparable(seed, key)
		return int(hash >> 32 % auditParts), hash | 1
	}
	err := walk(func(key K, n int64) {
		part, weight := locate(key)
		parts[part].sum += weight * uint64(n)
		parts[part].adds++
	})
	for from, to := 0, 0; err == nil && to < auditParts; from = to {
		var adds uint64
		for ; to < auditParts && adds < auditKeys; to++ {
			if parts[to].sum != 0 {
				adds += parts[to].adds
			}
		}
		if adds == 0 {
			break
		}
		sums := map[K]int64{}
		err = walk(func(key K, n int64) {
			if part, _ := locate(key); from <= part && part < to && parts[part].sum != 0 {
				sums[key] += n
			}
		})
		for key, sum := range sums {
			if err == nil && sum != 0 {
				err = found(key, sum)
			}
		}
	}
	return err
}

// every returns the step that visits every record of a kind.
func every[T any, R record[T]](c *checker, kind meta.Kind, visit func(key string, rec *T)) func() error {
	return func() error {
		return scan[T, R](c.ctx, c.r, meta.All(kind), func(key string, rec *T) error {
			visit(key, rec)
			return nil
		})
	}
}

// one counts a fact that holds.
func one(so bool) int64 {
	if so {
		return 1
	}
	return 0
}

// remember adds to a memo that only saves time, and so may forget.
func remember[K comparable, V any](memo map[K]V, key K, value V) {
	if len(memo) >= auditKeys/4 {
		clear(memo)
	}
	memo[key] = value
}
