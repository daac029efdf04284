package meta_test

import (
	"fmt"
	"maps"
	"slices"
	"testing"
	"time"

	"github.com/qssfs/qssfs/cas"
	"github.com/qssfs/qssfs/internal/codec"
	"github.com/qssfs/qssfs/internal/servers"
	"github.com/qssfs/qssfs/meta"
)

// BenchmarkPostgresBlock measures what one new block costs the database.
func BenchmarkPostgresBlock(b *testing.B) {
	db := servers.Postgres(b)
	backend, err := meta.OpenPostgres(pgOptions(db.URL(db.Addr)), leaseOf(1, time.Hour), true)
	noError(b, err)
	batch := map[string][]byte{}
	commit := func() {
		noError(b, backend.Apply(func(yield func(string, []byte) bool) {
			for _, key := range slices.Sorted(maps.Keys(batch)) {
				if !yield(key, batch[key]) {
					return
				}
			}
		}))
		clear(batch)
	}
	for i := 0; b.Loop(); i++ {
		record := codec.Append(nil, &meta.Block{Size: 50000, Refs: 1, Place: cas.Place{Pack: cas.PackNo(i / 600), Offset: uint32(i)}})
		batch[meta.BlockKey(cas.Full.Sum(fmt.Append(nil, i)), cas.Full)] = append(record, "csum"...)
		if len(batch) == 10000 {
			commit()
		}
	}
	commit()
	var table, index float64
	_, err = fmt.Sscan(db.SQL(b, "SELECT pg_table_size('qssfs_rows') || ' ' || pg_indexes_size('qssfs_rows')"), &table, &index)
	noError(b, err)
	b.ReportMetric(table/float64(b.N), "table-B/op")
	b.ReportMetric(index/float64(b.N), "index-B/op")
	noError(b, backend.Close())
}
