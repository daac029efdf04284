package remote_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/qssfs/qssfs/tests/rig"
)

func fingerprint(m *rig.Mount) string {
	return m.Sh(`cd "$1" && find . -type f -print0 | sort -z | xargs -0 sha256sum`, m.Store)
}

func TestMigrationGoesThereAndBackAndResumesAfterAKill(t *testing.T) {
	c, source := newCluster(t), rig.New(t)
	for i := range 12 {
		source.WriteRandom(fmt.Sprint("b/", i), 2<<20)
		source.Remount() // which ends a pack
	}
	source.Sh("ln b/0 b/link; ln -s 0 b/symlink; setfattr -n user.a -v b b/1")
	want := source.Describe()
	source.Unmount()
	before := fingerprint(source)
	remote := c.prepare()
	there := []string{"migrate", source.Store, remote.Store, "--to-config", filepath.Join(remote.Home, "qss_storage.toml")}

	killed := source.Command(t.Context(), there...)
	rig.Must(t, killed.Start())
	for start := time.Now(); time.Since(start) < time.Minute; time.Sleep(time.Millisecond) {
		if info, err := os.Stat(remote.Store + "/migration"); err == nil && info.Size() >= int64(17+len(c.bucket.URL)+32) {
			break
		}
	}
	c.toDB.Down.Store(true) // so that it cannot finish first
	rig.Must(t, killed.Process.Kill())
	_ = killed.Wait() // which reports the kill
	c.toDB.Down.Store(false)
	requireRefusal(t, remote, "migrat", "mount", remote.Store, remote.Dir)
	other := c.prepare()
	requireRefusal(t, other, "", "mount", other.Store, other.Dir)

	other.Configure(c.metadataConfig() + newCluster(t).packsConfig())
	requireRefusal(t, source, "another store.packs.url", append(there[:4:4], filepath.Join(other.Home, "qss_storage.toml"))...)

	if said := source.Run(there...); strings.Contains(said, "; 0 by an earlier run") {
		t.Errorf("it began again: %s", said)
	}
	requireRefusal(t, source, "already holds", there...)
	there[2] = c.prepare().Store
	requireRefusal(t, source, "already holds", there...)
	if fingerprint(source) != before {
		t.Error("the source changed")
	}

	elsewhere := c.mount()
	rig.RequireSame(t, elsewhere.Describe(), want)
	elsewhere.WriteRandom("b/later", 1<<20)
	want = elsewhere.Describe()
	elsewhere.Check()
	elsewhere.Unmount()

	back := rig.Prepare(t)
	remote.Run("migrate", remote.Store, back.Store)
	back.Mount()
	rig.RequireSame(t, back.Describe(), want)
	back.WriteRandom("b/last", 1<<20)
}

func TestMigrationRefusesADamagedSource(t *testing.T) {
	source, target := rig.New(t, rig.Options{NoCheck: true}), rig.Prepare(t)
	source.WriteRandom("b/f", 2<<20)
	requireRefusal(t, source, "is mounted", "migrate", source.Dir, target.Store)
	source.Unmount()
	requireRefusal(t, source, "name a new directory", "migrate", source.Store, source.Store+"/copy")
	source.Sh(`find "$1/packs" -type f -size +1M -exec dd if=/dev/zero of={} bs=1 seek=999 count=9 conv=notrunc status=none \;`, source.Store)
	requireRefusal(t, source, "damaged", "migrate", source.Store, target.Store)
	requireRefusal(t, target, "migrat", "mount", target.Store, target.Dir)
}
