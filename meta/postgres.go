package meta

import (
	"context"
	"fmt"
	"iter"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/jackc/pgx/v5"
)

// A writer's commits take their turn on the fence row. Its renewals touch only the
// lease row, so that they never wait for a long commit.
const pgSchema = `
	SELECT pg_advisory_xact_lock(hashtext('qssfs'));
	CREATE TABLE IF NOT EXISTS qssfs_rows (key bytea PRIMARY KEY, value bytea NOT NULL) WITH (fillfactor = 85);
	CREATE TABLE IF NOT EXISTS qssfs_fence (epoch bigint NOT NULL, commits bigint NOT NULL);
	CREATE TABLE IF NOT EXISTS qssfs_lease (
		epoch bigint NOT NULL, machine bytea NOT NULL, holder bytea NOT NULL, expires timestamptz NOT NULL);
	INSERT INTO qssfs_fence SELECT 0, 0 WHERE NOT EXISTS (SELECT FROM qssfs_fence);
	INSERT INTO qssfs_lease SELECT 0, '', '', 'epoch' WHERE NOT EXISTS (SELECT FROM qssfs_lease)`

// pgWriter is the backend of the one machine that holds the lease. Nobody else
// changes the rows, so what it has cached stays true.
type pgWriter struct {
	pgReader
	server  *pgServer
	lease   Lease
	epoch   int64
	lost    atomic.Bool
	workers sync.WaitGroup

	applying sync.Mutex
	sent     int64        // the number of the last commit that was tried
	acked    atomic.Int64 // and of the last that succeeded
}

// OpenPostgres takes the lease of a database and returns its backend. With create
// it first makes the tables, if they are missing.
func OpenPostgres(opt PostgresOptions, lease Lease, create bool) (Backend, error) {
	server, err := dialPostgres(opt, true)
	if err != nil {
		return nil, err
	}
	w := &pgWriter{server: server, lease: lease}
	if create {
		err = server.do(func(ctx context.Context) error {
			_, err := server.calls.Exec(ctx, pgSchema)
			return err
		})
	}
	if err == nil {
		err = w.acquire()
	}
	if err != nil {
		server.close()
		return nil, err
	}
	w.pgReader = pgReader{send: w.read, cache: newRangeCache(opt.CacheBytes * 3 / 4), filter: newBlockFilter(opt.CacheBytes / 4)}
	w.workers.Go(w.renew)
	w.workers.Go(func() { w.filter.load(w.read) })
	return w, nil
}

// confirm fails unless the database is still ours and has the commits up to acked.
// A failover or a restore can take some away.
func (w *pgWriter) confirm(now pgMoment, acked int64) error {
	if now.epoch != w.epoch || now.commits < acked {
		return w.deposed()
	}
	return nil
}

// read asks for the moment last: if it is still ours, so were the rows.
func (w *pgWriter) read(queue func(*pgx.Batch)) error {
	return w.server.do(func(ctx context.Context) error {
		var batch pgx.Batch
		queue(&batch)
		var now pgMoment
		acked := w.acked.Load()
		now.queue(&batch)
		if err := w.server.calls.SendBatch(ctx, &batch).Close(); err != nil {
			return err
		}
		return w.confirm(now, acked)
	})
}

// Apply is one pipeline, and so one transaction and one round trip. With no
// changes it still proves that the lease is held.
func (w *pgWriter) Apply(changes iter.Seq2[string, []byte]) error {
	w.applying.Lock()
	defer w.applying.Unlock()
	var rows []pgRow
	for key, value := range changes {
		rows = append(rows, pgRow{key, value})
		w.filter.add(key)
	}
	err := w.server.do(func(ctx context.Context) error {
		if w.sent > w.acked.Load() {
			w.evict(ctx, `epoch = $1`, w.epoch)
		}
		// Each attempt has a higher number, so one that was given up for lost cannot
		// arrive after its successor. If it came first, the repeat changes nothing.
		w.sent++
		var batch pgx.Batch
		batch.Queue(`WITH passed AS (
				UPDATE qssfs_fence SET commits = $3 WHERE epoch = $1 AND commits >= $2 AND commits < $3 RETURNING 1)
			SELECT 1 / count(*), set_config('synchronous_commit', 'on', true) FROM passed`, w.epoch, w.acked.Load(), w.sent)
		queueChanges(&batch, rows)
		err := w.server.calls.SendBatch(ctx, &batch).Close()
		if pgCode(err) == "22012" { // the division
			return w.deposed()
		}
		return err
	})
	if err != nil {
		w.cache.forget(rows)
		return err
	}
	w.acked.Store(w.sent)
	w.cache.apply(rows)
	return nil
}

func queueChanges(batch *pgx.Batch, rows []pgRow) {
	for some := range slices.Chunk(rows, 4096) { // a value is at most 1 GB, arrays too
		var gone, keys, values [][]byte
		for _, row := range some {
			if row.value == nil {
				gone = append(gone, []byte(row.key))
			} else {
				keys, values = append(keys, []byte(row.key)), append(values, row.value)
			}
		}
		if gone != nil {
			batch.Queue(`DELETE FROM qssfs_rows WHERE key = ANY ($1)`, gone)
		}
		if keys != nil {
			batch.Queue(`INSERT INTO qssfs_rows SELECT * FROM unnest($1::bytea[], $2::bytea[])
				ON CONFLICT (key) DO UPDATE SET value = excluded.value`, keys, values)
		}
	}
}

func (w *pgWriter) Snapshot() (Snapshot, error) {
	acked := w.acked.Load()
	s, err := w.server.snapshot(passingCache)
	if err != nil {
		return nil, err
	}
	if err := w.confirm(s.at, acked); err != nil {
		s.Close()
		return nil, err
	}
	return s, nil
}

// Compact frees room for PostgreSQL to use again, without locking readers out.
func (w *pgWriter) Compact(ctx context.Context) error {
	if _, err := w.server.calls.Exec(ctx, `VACUUM qssfs_rows`); err != nil {
		return fmt.Errorf("%s: %s", w.server.opt.Name, err.Error())
	}
	return nil
}

func (w *pgWriter) Close() error {
	w.server.cancel()
	w.workers.Wait()
	w.release()
	w.server.close()
	return nil
}
