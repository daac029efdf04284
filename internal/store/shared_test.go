package store

import (
	"bytes"
	"errors"
	"flag"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/credentials"

	"github.com/qssfs/qssfs/config"
	"github.com/qssfs/qssfs/internal/servers"
	"github.com/qssfs/qssfs/meta"
)

var onServers = flag.Bool("remote", false, "put every test's store on PostgreSQL and S3")

func TestMain(m *testing.M) {
	defer servers.Stop()
	m.Run()
}

// remote puts a store on new backends of real servers.
func remote(t testing.TB) func(*Options) {
	db, bucket := servers.Postgres(t), servers.S3(t)
	return func(o *Options) {
		o.Config.MetadataDB = config.MetadataDB(db.URL(db.Addr))
		o.Config.Packs.URL, o.Config.Packs.Endpoint = bucket.URL, "http://"+bucket.Addr
	}
}

// another opens the same store from a new directory.
func (r *rig) another(adjust func(*Options)) *rig {
	other := &rig{t: r.t, path: filepath.Join(r.t.TempDir(), "store"), opt: r.opt}
	adjust(&other.opt)
	other.open()
	r.t.Cleanup(other.close)
	return other
}

func TestFollowerGoesOnOnlyIfWhatItReadStillHolds(t *testing.T) {
	db := servers.Postgres(t)
	r := newRig(t, remote(t), manual, func(o *Options) { o.Config.MetadataDB = config.MetadataDB(db.URL(db.Addr)) })
	r.write("a", nil)
	r.write("b", nil)
	for i := range 2000 { // so that the two are not fetched together
		r.mkdir(string(rune('A'+i/1000)) + string(rune(0x100+i)))
	}
	r.write("z", nil)
	r.must(r.Sync())
	for first, want := range map[string]error{"a": nil, "b": meta.ErrMoved} {
		f := r.another(func(o *Options) { o.ReadOnly = true })
		err := f.db.View(func(view meta.Reader) error {
			r.must(loadObject(view, r.stat(first).Ino, new(meta.Object)))
			_, err := r.SetAttr(r.stat("b").Ino, AttrChange{Mode: new(uint32(0o600))})
			r.must(errors.Join(err, r.Sync()))
			db.SQL(t, "SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity WHERE state = 'idle in transaction'")
			return loadObject(view, r.stat("z").Ino, new(meta.Object))
		})
		if !errors.Is(err, want) {
			t.Errorf("after reading %s: %v, want %v", first, err, want)
		}
	}
}

func TestDeposedWriterCannotDeleteAPack(t *testing.T) {
	db := servers.Postgres(t)
	way := db.Relay(t)
	old := newRig(t, remote(t), manual, func(o *Options) {
		o.Config.MetadataDB, o.Config.LeaseTime = config.MetadataDB(db.URL(way.Addr())), 200*time.Millisecond
	})
	old.write("a", random(1, 1<<20))
	old.must(old.Sync())
	old.collect() // it now has all the metadata in its cache
	way.Down.Store(true)
	next := old.another(func(o *Options) { o.Config.MetadataDB = config.MetadataDB(db.URL(db.Addr)) })
	next.write("b", random(2, 1<<20))
	next.must(next.Sync())
	way.Down.Store(false)

	sweep := &collection{Store: old.Store, ctx: t.Context(), effort: thorough}
	if err := sweep.sweepShelf(); !errors.Is(err, meta.ErrLeaseLost) {
		t.Errorf("the sweep gave %v", err)
	}
	old.kill()
	next.reopen()
	next.requireContent("b", random(2, 1<<20))
}

func TestCopyOfTheDirectoryVoidsItsJournal(t *testing.T) {
	first := newRig(t, remote(t), manual, func(o *Options) { o.Config.LeaseTime = 200 * time.Millisecond })
	first.close()
	second := first.twin(t)
	first.open()
	first.mkdir("stale")
	first.kill()
	second.open()
	second.close()

	first.open()
	if _, err := first.Resolve("stale"); !errors.Is(err, syscall.ENOENT) {
		t.Errorf("the journal was replayed after another writer: %v", err)
	}
}

func TestDatabaseRestoredFromBeforeTheLastMountIsRefused(t *testing.T) {
	db := servers.Postgres(t)
	r := newRig(t, remote(t), manual, func(o *Options) { o.Config.MetadataDB = config.MetadataDB(db.URL(db.Addr)) })
	r.write("old", random(1, 1<<20))
	r.close()
	db.SQL(t, "CREATE TABLE backup AS TABLE qssfs_rows")
	r.open()
	r.write("new", random(2, 1<<20))
	r.close()
	db.SQL(t, "TRUNCATE qssfs_rows; INSERT INTO qssfs_rows TABLE backup")
	if _, err := Open(r.path, r.opt); !IsDamage(r.path, err) {
		t.Fatalf("it opened with %v", err)
	}
	if report, err := Repair(t.Context(), r.path, r.opt, nil); err != nil || len(report.Losses) == 0 {
		t.Fatalf("the repair gave %+v, %v", report, err)
	}
	r.open()
	r.requireContent("old", random(1, 1<<20))
}

func TestPackSpoiledInTheBucketGivesEIOAndIsHealed(t *testing.T) {
	r, data := newRig(t, remote(t), manual), random(1, 1<<20)
	r.write("a", data)
	r.must(r.Sync())
	_, block := r.firstBlock("a")
	pack, err := r.publishedPack(block.Place.Pack)
	r.must(err)
	spoiled := make([]byte, pack.Size)
	_, err = r.shelf.ReadAt(pack.Digest, spoiled, 0)
	r.must(err)
	spoiled[len(spoiled)/2] ^= 1

	packs := r.opt.Config.Packs
	client, err := minio.New(strings.TrimPrefix(packs.Endpoint, "http://"), &minio.Options{Creds: credentials.NewEnvAWS()})
	r.must(err)
	bucket, prefix, _ := strings.Cut(strings.TrimPrefix(packs.URL, "s3://"), "/")
	_, err = client.PutObject(t.Context(), bucket, prefix+"/packs/"+pack.Digest.String(),
		bytes.NewReader(spoiled), int64(pack.Size), minio.PutObjectOptions{DisableContentSha256: true})
	r.must(err)

	r.damaged = true
	r.reopen()
	if _, err := r.read("a"); Errno(err) != syscall.EIO {
		t.Fatalf("the read gave %v", err)
	}
	r.write("b", data)
	r.collect()
	r.damaged = false
	r.reopen()
	r.requireContent("a", data)
}
