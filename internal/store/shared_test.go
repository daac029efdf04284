package store

import (
	"errors"
	"flag"
	"path/filepath"
	"testing"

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
