package tests

import (
	"encoding/json"
	"regexp"
	"strings"
	"testing"

	"github.com/qssfs/qssfs/tests/rig"
)

// mountedOrNot runs a test twice. prepare fills a mount; try gets the name of the
// mountpoint, or after an unmount that of the store.
func mountedOrNot(t *testing.T, prepare func(*rig.Mount), try func(t *testing.T, m *rig.Mount, path string)) {
	for _, path := range []string{"mnt", "store"} {
		t.Run(path, func(t *testing.T) {
			m := rig.New(t)
			if prepare(m); path == "store" {
				m.Unmount()
			}
			try(t, m, path)
		})
	}
}

func reportOf[T any](t *testing.T, m *rig.Mount, args ...string) (report T) {
	t.Helper()
	rig.Must(t, json.Unmarshal([]byte(m.Run(append(args, "--json")...)), &report))
	return report
}

func TestStatsAndInspectTellWhatWasWritten(t *testing.T) {
	mountedOrNot(t, func(m *rig.Mount) {
		m.Write("b/twin", m.WriteRandom("b/f", 3<<20))
		m.Sh(`ln b/f link; ln -s b/f symlink; mkdir b/dir`)
	}, func(t *testing.T, m *rig.Mount, path string) {
		stats := reportOf[map[string]any](t, m, "stats", path+"/b")
		if stored := stats["stored_bytes"].(float64); stats["logical_bytes"] != float64(6<<20) || stored < 3<<20 || stored > 3.1*(1<<20) {
			t.Errorf("stats are %v", stats)
		}
		if text := m.Run("stats", path); !regexp.MustCompile(`saved by dedup +3.0 MiB +50.0%`).MatchString(text) {
			t.Errorf("stats are\n%s", text)
		}
		if got := m.Run("inspect", "num-keys", path); got != "3\n" {
			t.Errorf("num-keys is %q", got)
		}
		if got := m.Run("inspect", "header", path); !strings.HasPrefix(got, "QSST v1 blake3/32\ncreated 20") {
			t.Errorf("the header is %q", got)
		}
		requireRefusal(t, m.Try("stats", "."), "not a QSST store")
	})
}

func TestRetrieveGivesTheWholeFileOrLeavesDestAlone(t *testing.T) {
	const name = "b/\xff\n\x1b"
	mountedOrNot(t, func(m *rig.Mount) {
		m.WriteRandom(name, 3<<20+1)
		m.Sh(`touch b/empty; ln -s empty b/link`)
	}, func(t *testing.T, m *rig.Mount, path string) {
		want := rig.Random(name, 3<<20+1)
		rig.RequireBytes(t, "standard output", []byte(m.Run("retrieve", path, name)), want)
		out := rig.Scratch(t)
		m.Run("retrieve", path+"/b", name[2:], out.Path("dest"))
		m.Run("retrieve", path, "b/empty", out.Dir)
		for key, why := range map[string]string{"b": "directory", "b/link": "b/link", "b/gone\x1b": `b/gone\x1b: no such file`} {
			requireRefusal(t, m.Try("retrieve", path, key, out.Path("dest")), why)
		}
		requireRefusal(t, m.Try("retrieve", path, name, "/dev/full"), "no space")
		requireRefusal(t, m.Try("retrieve", path, name, "store/store_header.bin"), "inside the store")
		out.RequireContent("dest", want)
		if got := out.Sh(`ls -A`); got != "dest\nempty" {
			t.Errorf("the destination holds %q", got)
		}
	})
}

func TestSnapshotsAreManagedAndRestoredFrom(t *testing.T) {
	mountedOrNot(t, func(m *rig.Mount) { m.WriteRandom("b/dir/f", 1<<20) }, func(t *testing.T, m *rig.Mount, path string) {
		names := func() (joined string) {
			for _, s := range reportOf[[]struct{ Name string }](t, m, "snapshot", "list", path) {
				joined += s.Name
			}
			return joined
		}
		if got := m.Run("snapshot", "list", path, "--json"); got != "[]\n" {
			t.Errorf("no snapshots are listed as %q", got)
		}
		m.Run("snapshot", "create", path+"/b", "1", "--keep-until", "2999-01-01")
		for _, name := range []string{"2", "3", "4", "5"} {
			m.Run("snapshot", "create", path+"/b/", name)
		}
		requireRefusal(t, m.Try("snapshot", "create", path+"/b/dir"), "not a bucket")
		requireRefusal(t, m.Try("snapshot", "create", path+"/b", "--keep-until="), "not a date")
		requireRefusal(t, m.Try("snapshot", "delete", path+"/b", "1"), "2999")
		requireRefusal(t, m.Try("snapshot", "delete", path+"/_snapshots/b/2/dir"))
		m.Run("snapshot", "prune", path)
		m.Run("snapshot", "prune", path, "--keep-last=1", "--dry-run")
		m.Run("snapshot", "delete", path+"/_snapshots/b/5")
		if got := names(); got != "1234" {
			t.Errorf("before pruning there are %s", got)
		}
		m.Run("snapshot", "prune", path+"/b", "--keep-last=1")
		if got := names(); got != "14" {
			t.Errorf("after pruning there are %s", got)
		}

		m.Run("clone", path+"/_snapshots/b/4/dir", path+"/restored")
		requireRefusal(t, m.Try("clone", path+"/b/dir", path+"/restored"), "exist")
		requireRefusal(t, m.Try("clone", path+"/b/dir", "outside"), "not in one store")
		rig.RequireBytes(t, "the clone", []byte(m.Run("retrieve", path, "restored/f")), rig.Random("b/dir/f", 1<<20))
		usage := reportOf[[]map[string]any](t, m, "du", path+"/restored", path+"/b")
		if len(usage) != 2 || usage[0]["logical_bytes"] != float64(1<<20) || usage[0]["freeable_bytes"] != 0.0 {
			t.Errorf("du gives %v", usage)
		}
	})
}

func TestCheckTellsCleanFromDamagedFromUnchecked(t *testing.T) {
	m := rig.New(t, rig.Options{NoCheck: true})
	m.WriteRandom("b/\x1b[2J", 3<<20)
	requireSaid(t, m.Run("check", "mnt"), ": clean\n")
	m.Unmount()
	atPrompt(t, m, `printf DAMAGED | dd of="$(find store/packs -size +2M)" bs=1M seek=1 conv=notrunc status=none`)
	for _, path := range []string{"store", "mnt"} {
		if r := m.Try("check", path); r.Status != 1 || r.Stderr != "" || !strings.Contains(r.Stdout, "damaged: /b/\\x1b[2J\n") {
			t.Errorf("check %s gave %+v", path, r)
		}
		if r := m.Try("retrieve", path, "b/\x1b[2J", "dest"); r.Status != 1 {
			t.Errorf("retrieving a damaged file gave %+v", r)
		}
		atPrompt(t, m, `test ! -e dest -a ! -e .qssfs-partial-*`)
		m.Remount()
	}
	for _, args := range [][]string{{"check", "."}, {"check", "missing"}, {"check"}, {"check", "--bogus", "store"}} {
		if r := m.Try(args...); r.Status != 2 {
			t.Errorf("%v gave %+v", args, r)
		}
	}
}

func TestGcSaysWhatItFreed(t *testing.T) {
	m := rig.New(t)
	m.WriteRandom("b/f", 3<<20)
	m.Run("snapshot", "create", "mnt/b", "only")
	m.Sh(`rm b/f`)
	m.Unmount()
	m.Run("snapshot", "delete", "store/b", "only")
	before := reportOf[map[string]any](t, m, "stats", "store")["stored_bytes"].(float64)
	freed := reportOf[map[string]any](t, m, "gc", "store")["freed_bytes"].(float64)
	if after := reportOf[map[string]any](t, m, "stats", "store")["stored_bytes"].(float64); after != 0 || freed != before {
		t.Errorf("gc says it freed %v, and the store went from %v to %v", freed, before, after)
	}
}
