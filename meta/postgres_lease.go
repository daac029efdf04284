package meta

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"
)

// ErrLeaseLost says that another machine has become the writer. It is for good.
var ErrLeaseLost = errors.New("another writer has taken the store over, or the database has gone back in time")

// Lease is a claim to be a shared backend's one writer. Time only decides when a
// takeover is polite; what keeps the old writer out is the epoch in each commit.
type Lease struct {
	// Machine names the claimant. The caller holds a lock on that name, so a lease
	// in it is that of a dead process, and is not waited for.
	Machine string
	Holder  string // tells people where to find the claimant
	Time    time.Duration
}

// HeldError refuses a lease that its holder is renewing.
type HeldError struct{ Database, Holder string }

func (e *HeldError) Error() string {
	return fmt.Sprintf("%s is being written by %s; stop that first, or open the store read-only", e.Database, e.Holder)
}

// leaseFree is the condition on which $1, a machine, may take the lease.
const leaseFree = `(expires <= clock_timestamp() OR machine = $1)`

// acquire watches a lease that has not run out, to see whether its holder lives.
func (w *pgWriter) acquire() error {
	var first time.Time
	for {
		var holder []byte // a path need not be text
		var expires time.Time
		taken := false
		err := w.server.do(func(ctx context.Context) error {
			w.evict(ctx, leaseFree, []byte(w.lease.Machine))
			err := w.server.calls.QueryRow(ctx, `
				WITH lease AS (
					UPDATE qssfs_lease SET epoch = epoch + 1, machine = $1, holder = $2, expires = clock_timestamp() + $3
					WHERE `+leaseFree+` RETURNING epoch)
				UPDATE qssfs_fence SET epoch = lease.epoch FROM lease RETURNING lease.epoch, commits`,
				[]byte(w.lease.Machine), []byte(w.lease.Holder), w.lease.Time).Scan(&w.epoch, &w.sent)
			if taken = err == nil; !errors.Is(err, pgx.ErrNoRows) {
				return err
			}
			return w.server.calls.QueryRow(ctx, `SELECT holder, expires FROM qssfs_lease, qssfs_fence`).Scan(&holder, &expires)
		})
		switch {
		case taken || err != nil:
			w.acked.Store(w.sent)
			return err
		case first.IsZero():
			first = expires
			w.server.opt.Log.Info("waiting to see whether the last writer is alive", "writer", string(holder))
		case expires.After(first):
			return &HeldError{w.server.opt.Name, string(holder)}
		}
		time.Sleep(min(w.lease.Time/10, 250*time.Millisecond))
	}
}

// evict ends any session that is stuck in the middle of a commit, provided that the
// lease meets a condition. Its locks would otherwise last until TCP gave up on it.
func (w *pgWriter) evict(ctx context.Context, condition string, arg any) {
	// If this fails, as it does for another role's session, we wait for the locks.
	_, _ = w.server.calls.Exec(ctx, `
		SELECT pg_terminate_backend(pid) FROM pg_locks
		WHERE relation = 'qssfs_fence'::regclass AND mode = 'RowExclusiveLock' AND pid <> pg_backend_pid()
			AND database = (SELECT oid FROM pg_database WHERE datname = current_database())
			AND EXISTS (SELECT FROM qssfs_lease WHERE `+condition+`)`, arg)
}

func (w *pgWriter) renew() {
	for !w.lost.Load() {
		select {
		case <-w.server.ctx.Done():
			return
		case <-time.After(w.lease.Time / 5):
		}
		// An outage is logged by the service, and the next turn tries again.
		_ = w.server.do(func(ctx context.Context) error {
			ctx, cancel := context.WithTimeout(ctx, w.lease.Time/2)
			defer cancel()
			return w.extend(ctx, w.lease.Time)
		})
	}
}

func (w *pgWriter) extend(ctx context.Context, by time.Duration) error {
	tag, err := w.server.calls.Exec(ctx, `UPDATE qssfs_lease SET expires = clock_timestamp() + $2 WHERE epoch = $1`, w.epoch, by)
	if err == nil && tag.RowsAffected() == 0 {
		return w.deposed()
	}
	return err
}

// release lets the next writer in at once. If it cannot, the lease runs out.
func (w *pgWriter) release() {
	ctx, cancel := context.WithTimeout(context.Background(), 2*time.Second)
	defer cancel()
	if err := w.extend(ctx, 0); err != nil && pgTransient(err) {
		w.server.calls.Reset() // each connection may have been cut
		_ = w.extend(ctx, 0)
	}
}

func (w *pgWriter) deposed() error {
	err := fmt.Errorf("%s: %w", w.server.opt.Name, ErrLeaseLost)
	if !w.lost.Swap(true) {
		w.server.opt.Log.Error("this machine can write no more; unmount it", "error", err)
	}
	return err
}
