package meta

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"log/slog"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/qssfs/qssfs/internal/codec"
	"github.com/qssfs/qssfs/internal/outage"
)

// PostgresOptions says how to reach the shared backend.
type PostgresOptions struct {
	URL string
	// Name stands for the URL in messages, and so holds no credentials.
	Name          string
	CacheBytes    int64
	OutageTimeout time.Duration
	Log           *slog.Logger
}

// ErrNoTables says that a database has never held a store.
var ErrNoTables = errors.New("holds no qssfs store")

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

// pgServer is the connections to one database.
type pgServer struct {
	opt     PostgresOptions
	pool    *pgxpool.Pool
	service outage.Service
	ctx     context.Context // ends at Close
	cancel  context.CancelFunc
}

func dialPostgres(opt PostgresOptions) (*pgServer, error) {
	if opt.Log == nil {
		opt.Log = slog.New(slog.DiscardHandler)
	}
	cfg, err := pgxpool.ParseConfig(opt.URL)
	// The parser's complaint, or a part that it misplaced, may quote the password.
	if err != nil || strings.Contains(cfg.ConnConfig.Database+cfg.ConnConfig.Host, "@") {
		return nil, errors.New("store.metadata_db is not a usable PostgreSQL URL; check its parameters, and percent-encode the password")
	}
	maps.Copy(cfg.ConnConfig.RuntimeParams, map[string]string{
		"application_name":   "qssfs",
		"synchronous_commit": "on",
		// Fencing relies on an UPDATE seeing the row that it waited for.
		"default_transaction_isolation": "read committed",
		// Snapshots are transactions that stay open.
		"idle_in_transaction_session_timeout": "0",
		// Every query goes by the key's index, whatever the statistics of a young table say.
		"enable_seqscan": "off", "enable_bitmapscan": "off", "enable_sort": "off", "jit": "off",
		"plan_cache_mode": "force_generic_plan",
	})
	if cfg.ConnConfig.ConnectTimeout == 0 {
		cfg.ConnConfig.ConnectTimeout = 10 * time.Second
	}
	cfg.MaxConns = max(cfg.MaxConns, 16)
	cfg.ShouldPing = func(context.Context, pgxpool.ShouldPingParams) bool { return false } // a retry finds out
	s := &pgServer{opt: opt}
	s.service = outage.Service{Name: opt.Name, Timeout: opt.OutageTimeout, Transient: pgTransient, Log: opt.Log}
	s.ctx, s.cancel = context.WithCancel(context.Background())
	if s.pool, err = pgxpool.NewWithConfig(s.ctx, cfg); err != nil {
		return nil, fmt.Errorf("%s: %s", opt.Name, err.Error())
	}
	// A wrong address or password is reported at once, and not waited out.
	conn, err := s.pool.Acquire(s.ctx)
	if err != nil {
		s.close()
		return nil, fmt.Errorf("cannot connect to %s: %s", opt.Name, strings.Join(strings.Fields(err.Error()), " "))
	}
	conn.Release()
	return s, nil
}

func (s *pgServer) close() {
	s.cancel()
	s.pool.Close()
}

func pgCode(err error) string {
	if e, ok := errors.AsType[*pgconn.PgError](err); ok {
		return e.Code
	}
	return ""
}

// pgTransient follows PostgreSQL's classes of error: connection, rollback,
// resources, operator, system, and a standby that is yet to be promoted.
func pgTransient(err error) bool {
	code := pgCode(err)
	if code == "" {
		return !errors.Is(err, ErrLeaseLost) && !errors.Is(err, ErrMoved) && !errors.Is(err, pgx.ErrNoRows)
	}
	return slices.Contains([]string{"08", "40", "53", "57", "58"}, code[:2]) || code == "25006"
}

// do runs an attempt until the server answers it.
func (s *pgServer) do(attempt func(context.Context) error) error {
	err := s.service.Do(s.ctx, func(ctx context.Context, _ func()) error { return attempt(ctx) })
	switch code := pgCode(err); {
	case code == "42P01":
		return fmt.Errorf("%s %w", s.opt.Name, ErrNoTables)
	case code == "XX001" || code == "XX002" || errors.Is(err, pgx.ErrNoRows):
		return codec.Corruptf("%s: %v", s.opt.Name, err)
	case code != "":
		return fmt.Errorf("%s: %w", s.opt.Name, err)
	}
	return err
}

// pgWriter is the backend of the one machine that holds the lease. Nobody else
// changes the rows, so what it has cached stays true.
type pgWriter struct {
	pgReader
	server  *pgServer
	lease   Lease
	epoch   int64
	lost    atomic.Bool
	workers sync.WaitGroup

	applying    sync.Mutex
	acked, sent int64 // commit numbers: the last that succeeded, and the last tried
}

// OpenPostgres takes the lease of a database and returns its backend. With create
// it first makes the tables, if they are missing.
func OpenPostgres(opt PostgresOptions, lease Lease, create bool) (Backend, error) {
	server, err := dialPostgres(opt)
	if err != nil {
		return nil, err
	}
	w := &pgWriter{server: server, lease: lease}
	if create {
		err = server.do(func(ctx context.Context) error {
			_, err := server.pool.Exec(ctx, pgSchema)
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

// read asks for the epoch last: if it is still ours, so were the rows.
func (w *pgWriter) read(queue func(*pgx.Batch)) error {
	return w.server.do(func(ctx context.Context) error {
		var batch pgx.Batch
		queue(&batch)
		batch.Queue(`SELECT epoch FROM qssfs_fence`).QueryRow(func(row pgx.Row) error {
			var epoch int64
			if err := row.Scan(&epoch); err != nil || epoch == w.epoch {
				return err
			}
			return w.deposed()
		})
		return w.server.pool.SendBatch(ctx, &batch).Close()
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
		if w.sent > w.acked {
			w.evict(ctx, `epoch = $1`, w.epoch)
		}
		// Each attempt has a higher number, so one that was given up for lost cannot
		// arrive after its successor. If it came first, the repeat changes nothing.
		w.sent++
		var batch pgx.Batch
		batch.Queue(`WITH passed AS (
				UPDATE qssfs_fence SET commits = $3 WHERE epoch = $1 AND commits >= $2 AND commits < $3 RETURNING 1)
			SELECT 1 / count(*) FROM passed`, w.epoch, w.acked, w.sent)
		queueChanges(&batch, rows)
		err := w.server.pool.SendBatch(ctx, &batch).Close()
		if pgCode(err) == "22012" { // the division
			return w.deposed()
		}
		return err
	})
	if err != nil {
		w.cache.forget(rows)
		return err
	}
	w.acked = w.sent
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
	s, err := w.server.snapshot(passingCache)
	if err == nil && s.at.epoch != w.epoch {
		s.Close()
		err = w.deposed()
	}
	if err != nil {
		return nil, err
	}
	return s, nil
}

// Compact frees room for PostgreSQL to use again, without locking readers out.
func (w *pgWriter) Compact(ctx context.Context) error {
	if _, err := w.server.pool.Exec(ctx, `VACUUM qssfs_rows`); err != nil {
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
