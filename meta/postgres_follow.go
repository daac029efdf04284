package meta

import (
	"context"
	"errors"
	"iter"
	"sync"
	"sync/atomic"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
)

// ErrMoved says that a snapshot went with its connection, and that the database
// has changed since.
var ErrMoved = errors.New("the connection to the database was lost, and it has changed since")

// pgMoment tells one state of the database from every other.
type pgMoment struct{ epoch, commits int64 }

// queue has a batch fill m.
func (m *pgMoment) queue(batch *pgx.Batch) {
	batch.Queue(`SELECT epoch, commits FROM qssfs_fence`).QueryRow(func(row pgx.Row) error { return row.Scan(&m.epoch, &m.commits) })
}

// pgSnapshot is an open transaction that only reads.
type pgSnapshot struct {
	pgReader
	server *pgServer
	at     pgMoment

	mu     sync.Mutex
	conn   *pgxpool.Conn // nil after an error
	closed bool
}

// What CacheBytes is divided by for a follower's own snapshot, and for the others.
const wholeCache, passingCache = 1, 4

func (s *pgServer) snapshot(share int64) (*pgSnapshot, error) {
	snap := &pgSnapshot{server: s}
	snap.pgReader = pgReader{send: snap.read, cache: newRangeCache(s.opt.CacheBytes / share)}
	err := s.do(func(ctx context.Context) (err error) {
		snap.at, err = snap.begin(ctx)
		return err
	})
	return snap, err
}

func (s *pgSnapshot) begin(ctx context.Context) (at pgMoment, err error) {
	if s.conn, err = s.server.snapshots.Acquire(ctx); err != nil {
		return at, err
	}
	var batch pgx.Batch
	batch.Queue(`BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY`)
	at.queue(&batch)
	if err = s.conn.SendBatch(ctx, &batch).Close(); err != nil {
		s.drop()
	}
	return at, err
}

// drop gives the connection up. The pool closes one that is in a transaction.
func (s *pgSnapshot) drop() {
	s.conn.Release()
	s.conn = nil
}

func (s *pgSnapshot) read(queue func(*pgx.Batch)) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return ErrMoved
	}
	return s.server.do(func(ctx context.Context) error {
		if s.conn == nil {
			if at, err := s.begin(ctx); err != nil {
				return err
			} else if at != s.at {
				s.drop()
				return ErrMoved
			}
		}
		var batch pgx.Batch
		queue(&batch)
		err := s.conn.SendBatch(ctx, &batch).Close()
		if err != nil {
			s.drop()
		}
		return err
	})
}

func (s *pgSnapshot) Close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.closed = true
	if conn := s.conn; conn != nil {
		s.conn = nil
		go func() { // the server's close ends this, and waits for it
			_, _ = conn.Exec(s.server.ctx, `ROLLBACK`) // or else the pool closes it
			conn.Release()
		}()
	}
}

// Follower is a shared backend on a machine that only reads. It shows one
// committed state until Advance is called, and takes no lease.
type Follower struct {
	server    *pgServer
	advancing sync.Mutex
	now       atomic.Pointer[pgSnapshot]
}

var _ Backend = (*Follower)(nil)

// FollowPostgres opens a database for reading.
func FollowPostgres(opt PostgresOptions) (*Follower, error) {
	server, err := dialPostgres(opt, false)
	if err != nil {
		return nil, err
	}
	snap, err := server.snapshot(wholeCache)
	if err != nil {
		server.close()
		return nil, err
	}
	f := &Follower{server: server}
	f.now.Store(snap)
	return f, nil
}

// Advance moves to the latest commit, and reports whether there was a newer one.
// It holds readers, which all reads must share, only for the switch.
func (f *Follower) Advance(readers sync.Locker) (moved bool, err error) {
	f.advancing.Lock()
	defer f.advancing.Unlock()
	next, err := f.server.snapshot(wholeCache)
	if err != nil {
		return false, err
	}
	old := f.now.Load()
	if moved = next.at != old.at; !moved {
		next.cache = old.cache // but a transaction left open would hold back vacuuming
	}
	readers.Lock()
	f.now.Store(next)
	readers.Unlock()
	old.Close()
	return moved, nil
}

// Get implements Backend.
func (f *Follower) Get(key string) ([]byte, error) { return f.now.Load().Get(key) }

// Scan implements Backend.
func (f *Follower) Scan(from, to string, visit func(string, []byte) bool) error {
	return f.now.Load().Scan(from, to, visit)
}

// Prefetch implements Backend.
func (f *Follower) Prefetch(keys []string) { f.now.Load().Prefetch(keys) }

// Snapshot implements Backend. It is of the latest commit.
func (f *Follower) Snapshot() (Snapshot, error) {
	snap, err := f.server.snapshot(passingCache)
	if err != nil {
		return nil, err
	}
	return snap, nil
}

// Verify implements Backend.
func (f *Follower) Verify(ctx context.Context) error {
	snap, err := f.server.snapshot(passingCache)
	if err != nil {
		return err
	}
	defer snap.Close()
	return snap.Verify(ctx)
}

// Apply implements Backend, by refusing.
func (f *Follower) Apply(iter.Seq2[string, []byte]) error { return ErrReadOnly }

// Compact implements Backend, by refusing.
func (f *Follower) Compact(context.Context) error { return ErrReadOnly }

// Close implements Backend.
func (f *Follower) Close() error {
	f.server.cancel()
	f.advancing.Lock()
	defer f.advancing.Unlock()
	f.now.Load().Close()
	f.server.close()
	return nil
}
