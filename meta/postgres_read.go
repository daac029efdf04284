package meta

import (
	"context"
	"slices"

	"github.com/jackc/pgx/v5"
)

// pgRow is a key and its value, which is nil if there is none.
type pgRow struct {
	key   string
	value []byte
}

// pgEnd is above every key.
const pgEnd = "\xff\xff\xff\xff"

// pgSend makes one round trip. It calls queue again for each attempt.
type pgSend func(queue func(*pgx.Batch)) error

// pgReader reads rows through a cache. A miss brings the key's neighbours along:
// they are the rest of its directory, or the inodes made next.
type pgReader struct {
	send   pgSend
	cache  *rangeCache
	filter *blockFilter // nil if it knows nothing
}

// pgRun is how many rows, and about how many bytes, one query may bring.
type pgRun struct{ rows, bytes int }

var (
	pgAhead  = pgRun{512, 256 << 10}
	pgBehind = pgRun{128, 32 << 10}
	pgPage   = pgRun{8192, 2 << 20}
)

func (r *pgReader) known(key string) ([]byte, bool) {
	if key >= pgEnd || r.filter.lacks(key) {
		return nil, true
	}
	return r.cache.get(key)
}

func (r *pgReader) Get(key string) ([]byte, error) {
	if value, ok := r.known(key); ok {
		return value, nil
	}
	return r.load([]string{key})
}

func (r *pgReader) Prefetch(keys []string) {
	missing := slices.DeleteFunc(slices.Clone(keys), func(key string) bool { _, ok := r.known(key); return ok })
	for some := range slices.Chunk(missing, pgPage.rows) {
		if _, err := r.load(some); err != nil {
			return // the reads will meet it
		}
	}
}

// load caches keys in one round trip, and returns the value of the first.
func (r *pgReader) load(keys []string) ([]byte, error) {
	// A block's neighbours are strangers, and worth having only while there is room.
	neighbours := !isBlockKey(keys[0]) || r.cache.roomy()
	exact := make([][]byte, len(keys))
	for i, key := range keys {
		exact[i] = []byte(key)
	}
	var found map[string][]byte
	var behind, ahead knownRun
	fill := r.cache.beginFill()
	err := r.send(func(batch *pgx.Batch) {
		found = map[string][]byte{}
		batch.Queue(`SELECT key, value FROM qssfs_rows WHERE key = ANY ($1)`, exact).Query(eachRow(func(row pgRow) {
			found[row.key] = row.value
		}))
		if neighbours {
			queueBehind(batch, keys[0], pgBehind, &behind)
			queueAhead(batch, Range{keys[0], pgEnd}, pgAhead, &ahead)
		}
	})
	if err != nil {
		r.cache.endFill(fill)
		return nil, err
	}
	runs := []knownRun{behind, ahead}
	for _, key := range keys {
		if run := (knownRun{Range: Range{key, key + "\x00"}}); !behind.has(key) && !ahead.has(key) {
			if value := found[key]; value != nil {
				run.rows = []pgRow{{key, value}}
			}
			runs = append(runs, run)
		}
	}
	r.cache.endFill(fill, runs...)
	return found[keys[0]], nil
}

func eachRow(visit func(pgRow)) func(pgx.Rows) error {
	return func(rows pgx.Rows) error {
		for rows.Next() {
			raw := rows.RawValues() // bytea comes in binary
			visit(pgRow{string(raw[0]), slices.Clone(raw[1])})
		}
		return rows.Err()
	}
}

// runQuery gives rows in an order. Those past the budget of bytes have no value.
func runQuery(where, order string) string {
	return `SELECT key, CASE WHEN sum(length(value)) OVER (ORDER BY ` + order + ` ROWS UNBOUNDED PRECEDING) - length(value) < $2 THEN value END
		FROM qssfs_rows WHERE ` + where + ` ORDER BY ` + order + ` LIMIT $1`
}

// queueRun reads rows into run, and calls cut with the first one left out, if any.
func queueRun(batch *pgx.Batch, query string, size pgRun, run *knownRun, cut func(key string), bounds ...any) *pgx.QueuedQuery {
	whole := true
	queued := batch.Queue(query, append([]any{size.rows + 1, size.bytes}, bounds...)...)
	queued.Query(eachRow(func(row pgRow) {
		if whole && (row.value == nil || len(run.rows) == size.rows) {
			whole = false
			cut(row.key)
		} else if whole {
			run.rows = append(run.rows, row)
		}
	}))
	return queued
}

func queueAhead(batch *pgx.Batch, keys Range, size pgRun, run *knownRun) {
	*run = knownRun{Range: keys}
	queueRun(batch, runQuery(`key >= $3 AND key < $4`, `key`), size, run,
		func(key string) { run.To = key }, []byte(keys.From), []byte(keys.To))
}

func queueBehind(batch *pgx.Batch, key string, size pgRun, run *knownRun) {
	*run = knownRun{Range: Range{"", key}}
	queued := queueRun(batch, runQuery(`key < $3`, `key DESC`), size, run,
		func(key string) { run.From = key + "\x00" }, []byte(key))
	read := queued.Fn
	queued.Fn = func(results pgx.BatchResults) error {
		defer func() { slices.Reverse(run.rows) }()
		return read(results)
	}
}

func (r *pgReader) Scan(from, to string, visit func(string, []byte) bool) error {
	for fetched := false; from < min(to, pgEnd); {
		run := r.cache.run(Range{from, to})
		if run.To == from {
			var err error
			if run, err = r.fetch(Range{from, to}, !fetched); err != nil {
				return err
			}
			fetched = true
		}
		for _, row := range run.rows {
			if row.key >= to || !visit(row.key, row.value) {
				return nil
			}
		}
		from = run.To
	}
	return nil
}

// fetch reads the start of keys. A scan's first fetch looks around it, and is
// cached. The later ones would only sweep the cache out.
func (r *pgReader) fetch(keys Range, first bool) (ahead knownRun, err error) {
	if !first {
		err = r.send(func(batch *pgx.Batch) { queueAhead(batch, keys, pgPage, &ahead) })
		return ahead, err
	}
	var behind knownRun
	fill := r.cache.beginFill()
	err = r.send(func(batch *pgx.Batch) {
		queueBehind(batch, keys.From, pgBehind, &behind)
		queueAhead(batch, Range{keys.From, pgEnd}, pgAhead, &ahead)
	})
	if err != nil {
		behind, ahead = knownRun{}, knownRun{}
	}
	r.cache.endFill(fill, behind, ahead)
	return ahead, err
}

// Verify has PostgreSQL read every row.
func (r *pgReader) Verify(ctx context.Context) error {
	for run := (knownRun{}); run.To < pgEnd && ctx.Err() == nil; {
		var err error
		if run, err = r.fetch(Range{run.To, pgEnd}, false); err != nil {
			return err
		}
	}
	return ctx.Err()
}
