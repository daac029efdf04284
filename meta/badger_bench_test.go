package meta_test

import (
	"fmt"
	"testing"

	"github.com/qssfs/qssfs/meta"
)

// BenchmarkBadger reads a database that is 30 times its cache.
func BenchmarkBadger(b *testing.B) {
	const rows = 300_000
	dir := b.TempDir()
	db := openBadger(b, dir)
	randomRows("i", rows, 100).Apply(b, db)
	noError(b, db.Compact(b.Context()))
	noError(b, db.Close())
	for _, read := range []struct {
		name string
		keys int
		do   func(db meta.Backend, key string) error
	}{
		{"ColdGet", rows, func(db meta.Backend, key string) error { _, err := db.Get(key); return err }},
		{"WarmGet", 1000, func(db meta.Backend, key string) error { _, err := db.Get(key); return err }},
		{"MissingGet", rows, func(db meta.Backend, key string) error { _, err := db.Get(key + "x"); return err }},
		{"ScanOf100", rows, func(db meta.Backend, key string) error {
			return db.Scan(key[:6], key[:6]+"x", func(string, []byte) bool { return true })
		}},
	} {
		b.Run(read.name, func(b *testing.B) {
			db := openBadger(b, dir)
			for i := 0; b.Loop(); i += 7919 {
				if err := read.do(db, fmt.Sprintf("i%07d", i%read.keys)); err != nil {
					b.Fatal(err)
				}
			}
			noError(b, db.Close())
		})
	}
}
