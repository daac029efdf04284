package tests

import (
	"errors"
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/qssfs/qssfs/tests/rig"
)

func requireVerdict(t *testing.T, r rig.Result, status int, says ...string) {
	t.Helper()
	for _, want := range says {
		if r.Status != status || !strings.Contains(r.Stdout+r.Stderr, want) {
			t.Fatalf("want status %d and %q, got %+v", status, want, r)
		}
	}
}

func TestDamagedPackCostsOneFileUntilItIsWrittenAgain(t *testing.T) {
	m := rig.New(t)
	bad, good := m.WriteRandom("bad", 2<<20), m.WriteRandom("good", 2<<20)
	m.Run("gc", m.Dir)
	m.Unmount()
	m.Sh(`printf DAMAGED! | dd of="$(find "$1/packs" -type f -size +1M)" bs=1 seek=1000000 conv=notrunc status=none`, m.Store)
	m.Mount()
	if _, err := os.ReadFile(m.Path("bad")); !errors.Is(err, syscall.EIO) {
		t.Fatalf("reading the damaged file: %v", err)
	}
	requireVerdict(t, m.Try("gc", m.Dir), 1, "cannot be read")
	requireVerdict(t, m.Try("check", "--repair", m.Dir), 1, "damaged: /bad\n", "1 damaged file")
	m.RequireContent("good", good)

	m.Write("again", bad)
	m.RequireContent("bad", bad)
	m.Run("gc", m.Dir)
}

func TestLostDatabaseIsRefusedAndThenRebuilt(t *testing.T) {
	m := rig.New(t)
	m.Sh(`mkdir -p d/e; echo small >d/small; ln d/small link; ln -s d/e sym; truncate -s 1G sparse; chmod 750 d`)
	big := m.WriteRandom("d/e/big", 3<<20)
	const describe = `find . -printf '%p %y %m %n %i %s %T@ %l\n'; cat link`
	want := m.Sh(describe)
	m.Unmount()
	rig.Must(t, os.RemoveAll(m.Store+"/db"))

	requireVerdict(t, m.Try("mount", m.Store, m.Dir), 1, "is missing")
	requireVerdict(t, m.Try("check", m.Store), 1, "is missing")
	requireVerdict(t, m.Try("check", "--repair", m.Store), 0, "went back to its copy", "clean")
	m.Mount()
	if got := m.Sh(describe); got != want {
		t.Errorf("the tree is\n%s\nand was\n%s", got, want)
	}
	m.RequireContent("d/e/big", big)
}
