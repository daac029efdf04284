package meta_test

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/qssfs/qssfs/internal/outage"
	"github.com/qssfs/qssfs/internal/servers"
	"github.com/qssfs/qssfs/meta"
	"github.com/qssfs/qssfs/meta/metatest"
)

func TestMain(m *testing.M) {
	defer servers.Stop()
	m.Run()
}

func pgOptions(url string) meta.PostgresOptions {
	return meta.PostgresOptions{URL: url, Name: "the database", CacheBytes: 16 << 20, OutageTimeout: time.Minute}
}

func leaseOf(machine byte, length time.Duration) meta.Lease {
	return meta.Lease{Machine: fmt.Sprint(machine), Holder: fmt.Sprint("machine ", machine), Time: length}
}

func openPostgres(t *testing.T, opt meta.PostgresOptions, lease meta.Lease) meta.Backend {
	t.Helper()
	b, err := meta.OpenPostgres(opt, lease, true)
	noError(t, err)
	t.Cleanup(func() { noError(t, b.Close()) })
	return b
}

func TestPostgresIsABackend(t *testing.T) {
	for _, cache := range []int64{0, 64 << 20} {
		metatest.Run(t, func(t *testing.T) metatest.Opener {
			db, machine := servers.Postgres(t), byte(0)
			opt := pgOptions(db.URL(db.Addr))
			opt.CacheBytes = cache
			return func() meta.Backend {
				machine++ // so Close must release the lease
				return openPostgres(t, opt, leaseOf(machine, time.Hour))
			}
		})
	}
}

func TestLiveLeaseIsRefusedByName(t *testing.T) {
	db := servers.Postgres(t)
	opt := pgOptions(db.URL(db.Addr))
	first := openPostgres(t, opt, leaseOf(1, 3*time.Second))
	_, err := meta.OpenPostgres(opt, leaseOf(2, time.Second), true)
	if held, ok := errors.AsType[*meta.HeldError](err); !ok || held.Holder != "machine 1" {
		t.Fatalf("a second writer got %v", err)
	}
	metatest.Changes{"a": {1}}.Apply(t, first)
}

func TestDeposedWriterCanNeitherCommitNorRead(t *testing.T) {
	db := servers.Postgres(t)
	way := db.Relay(t)
	old := openPostgres(t, pgOptions(db.URL(way.Addr())), leaseOf(1, 300*time.Millisecond))
	metatest.Changes{"a": {1}}.Apply(t, old)
	way.Down.Store(true)

	// It stopped in the middle of a commit, holding locks.
	stuck, err := pgx.Connect(t.Context(), db.URL(db.Addr))
	noError(t, err)
	_, err = stuck.Exec(t.Context(), `BEGIN; UPDATE qssfs_fence SET commits = commits + 1; UPDATE qssfs_rows SET value = 'x'`)
	noError(t, err)

	next := openPostgres(t, pgOptions(db.URL(db.Addr)), leaseOf(2, time.Hour))
	metatest.Changes{"a": {2}}.Apply(t, next)
	way.Down.Store(false)
	_, readErr := old.Get("z")
	for _, err := range []error{readErr, old.Apply(maps.All(metatest.Changes{"a": {3}})), old.Apply(maps.All(metatest.Changes{}))} {
		if !errors.Is(err, meta.ErrLeaseLost) {
			t.Errorf("the old writer got %v", err)
		}
	}
	noError(t, old.Close())
	// The same machine need not wait, and the old writer released nothing.
	metatest.Changes{"b": {2}}.Apply(t, next)
	metatest.Changes{"a": {2}, "b": {2}}.Require(t, openPostgres(t, pgOptions(db.URL(db.Addr)), leaseOf(2, time.Hour)))
}

func TestCommitSurvivesALostAnswerAndAnOutage(t *testing.T) {
	db := servers.Postgres(t)
	way := db.Relay(t)
	opt := pgOptions(db.URL(way.Addr()))
	opt.OutageTimeout = 2 * time.Second
	b := openPostgres(t, opt, leaseOf(1, time.Hour))
	metatest.Changes{"a": {1}}.Apply(t, b)
	way.Mute.Store(1)
	metatest.Changes{"a": {2}}.Apply(t, b)

	way.Down.Store(true)
	err := b.Apply(maps.All(metatest.Changes{"a": {3}}))
	if !errors.Is(err, outage.ErrUnavailable) || strings.Contains(err.Error(), servers.Password) {
		t.Fatalf("in an outage: %v", err)
	}
	way.Down.Store(false)
	metatest.Changes{"a": {2}}.Require(t, b)
	metatest.Changes{"a": {4}}.Apply(t, b)
}

func TestDatabaseThatWentBackIsNeitherReadNorWritten(t *testing.T) {
	db := servers.Postgres(t)
	b := openPostgres(t, pgOptions(db.URL(db.Addr)), leaseOf(1, time.Hour))
	metatest.Changes{"a": {1}}.Apply(t, b)
	db.SQL(t, "UPDATE qssfs_fence SET commits = 0") // as after a failover to a standby that lagged
	_, readErr := b.Get("z")
	snapshot, snapshotErr := b.Snapshot()
	if snapshotErr == nil {
		snapshot.Close()
	}
	for _, err := range []error{readErr, snapshotErr, b.Apply(maps.All(metatest.Changes{"a": {2}}))} {
		if !errors.Is(err, meta.ErrLeaseLost) {
			t.Errorf("got %v", err)
		}
	}
}

func TestPostgresWorksThroughAPoolerAndWithAnyParameters(t *testing.T) {
	db := servers.Postgres(t)
	direct, down := db.URL(db.Addr), db.Relay(t)
	down.Down.Store(true)
	for i, url := range []string{
		db.Pooler(t),
		db.URL(down.Addr() + "," + db.Addr),
		direct + "&default_query_exec_mode=simple_protocol",
		direct + "&idle_in_transaction_session_timeout=1&lock_timeout=1&synchronous_commit=off",
	} {
		opt, want := pgOptions(url), metatest.Changes{"a": {byte(i)}}
		b := openPostgres(t, opt, leaseOf(1, time.Hour))
		want.Apply(t, b)
		snapshot, err := b.Snapshot()
		noError(t, err)
		metatest.Changes{"a": nil}.Apply(t, b)
		want.Require(t, snapshot)
		snapshot.Close()
	}
}

func TestWriterDoesNotSettleOnAStandby(t *testing.T) {
	db := servers.Postgres(t)
	opt := pgOptions(db.URL(db.Addr) + "&default_transaction_read_only=on")
	opt.OutageTimeout = time.Second
	if _, err := meta.OpenPostgres(opt, leaseOf(1, time.Hour), true); err == nil || !strings.Contains(err.Error(), "cannot connect") {
		t.Errorf("got %v", err)
	}
}

func TestManySnapshotsDoNotStarveCommits(t *testing.T) {
	db := servers.Postgres(t)
	opt := pgOptions(db.URL(db.Addr))
	opt.OutageTimeout = 10 * time.Second
	b := openPostgres(t, opt, leaseOf(1, time.Hour))
	for i := range 20 {
		snapshot, err := b.Snapshot()
		noError(t, err)
		defer snapshot.Close()
		metatest.Changes{"a": {byte(i)}}.Apply(t, b)
	}
}

func TestPostgresErrorsHoldNoPassword(t *testing.T) {
	db := servers.Postgres(t)
	for _, url := range []string{
		"postgres://qssfs:hunter2@" + db.Addr + "/postgres",
		"postgres://qssfs:hunter2%zz@" + db.Addr + "/postgres",
		"postgres://" + db.Addr + "/hunter2@" + db.Addr,
		"postgres://" + db.Addr + "/postgres?password=hunter2&sslmode=nonsense",
	} {
		if _, err := meta.FollowPostgres(pgOptions(url)); err == nil || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%s: %v", url, err)
		}
	}
	if _, err := meta.FollowPostgres(pgOptions(db.URL(db.Addr))); !errors.Is(err, meta.ErrNoTables) {
		t.Errorf("an empty database: %v", err)
	}
}

func TestReadsShareRoundTrips(t *testing.T) {
	db := servers.Postgres(t)
	way := db.Relay(t)
	inodes, blocks := randomRows("i", 5000, 100), randomRows("b", 30000, 40)
	b := openPostgres(t, pgOptions(db.URL(db.Addr)), leaseOf(1, time.Hour))
	inodes.Apply(t, b)
	blocks.Apply(t, b)
	opt := pgOptions(db.URL(way.Addr()))
	opt.CacheBytes = 2 << 20
	b = openPostgres(t, opt, leaseOf(1, time.Hour))
	trips := func(rows metatest.Changes, prefetch bool) int64 {
		before, keys := way.Trips.Load(), slices.Sorted(maps.Keys(rows))
		for some := range slices.Chunk(keys, 1000) {
			if prefetch {
				b.Prefetch(some)
			}
			for _, key := range some {
				if got, err := b.Get(key); err != nil || !slices.Equal(got, rows[key]) {
					t.Fatalf("%q is %x, %v", key, got, err)
				}
			}
		}
		return way.Trips.Load() - before
	}
	if n := trips(inodes, false); n > 25 {
		t.Errorf("5000 neighbours took %d round trips", n)
	}
	if n := trips(blocks, true); n > 60 {
		t.Errorf("30 batches of blocks took %d round trips", n)
	}
	fresh := metatest.Changes{}
	for i := range 1000 {
		fresh[fmt.Sprintf("b%07dx", i*29)] = nil
	}
	if n := trips(fresh, false); n > 10 {
		t.Errorf("1000 new blocks took %d round trips", n)
	}
}

func TestFollowerShowsOneCommitUntilItAdvances(t *testing.T) {
	db := servers.Postgres(t)
	way := db.Relay(t)
	b := openPostgres(t, pgOptions(db.URL(db.Addr)), leaseOf(1, time.Hour))
	metatest.Changes{"a": {1}}.Apply(t, b)
	f, err := meta.FollowPostgres(pgOptions(db.URL(way.Addr())))
	noError(t, err)
	defer func() { noError(t, f.Close()) }()
	advance := func(want bool) {
		t.Helper()
		if moved, err := f.Advance(new(sync.Mutex)); err != nil || moved != want {
			t.Fatalf("Advance gave %v, %v", moved, err)
		}
	}
	metatest.Changes{"a": nil, "b": {2}}.Apply(t, b)
	metatest.Changes{"a": {1}}.Require(t, f)
	advance(true)
	way.Mute.Store(1) // a cut connection is no loss while nothing has changed
	metatest.Changes{"b": {2}}.Require(t, f)
	advance(false)

	metatest.Changes{"b": {3}}.Apply(t, b)
	advance(true)
	metatest.Changes{"b": {4}}.Apply(t, b)
	way.Mute.Store(2) // one may go to the last snapshot's ROLLBACK
	if value, err := f.Get("b"); !errors.Is(err, meta.ErrMoved) {
		t.Fatalf("after losing its snapshot it read %v, %v", value, err)
	}
}
