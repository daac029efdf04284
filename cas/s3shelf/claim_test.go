package s3shelf

import (
	"errors"
	"os"
	"testing"
	"time"

	"github.com/qssfs/qssfs/cas"
	"github.com/qssfs/qssfs/internal/disk"
)

func TestACopyFromBeforeAnyChangeCannotClaim(t *testing.T) {
	s, _ := open(t, 0, time.Minute)
	dir := tempDir(t)
	claim := func(name string) error {
		f, err := dir.Open(name, os.O_RDWR|os.O_CREATE)
		check(t, err)
		t.Cleanup(func() { check(t, f.Close()) })
		return s.Claim(cas.StoreID{1}, f, nil)
	}
	data, id := content(100)
	check(t, claim("own"))
	for name, change := range map[string]func() error{
		"put":    func() error { return s.Put(data, id) },
		"remove": func() error { return s.Remove(id) },
		"reopen": func() error { return claim("own") },
	} {
		before, err := disk.ReadFile(dir, "own")
		check(t, errors.Join(err, disk.WriteFile(dir, "copy", before), change()))
		if err := claim("copy"); !errors.Is(err, ErrSuperseded) {
			t.Errorf("after %s: %v", name, err)
		}
	}
	if err := claim("empty"); !errors.Is(err, ErrUnclaimed) {
		t.Errorf("with an empty file: %v", err)
	}
}

func TestAClaimOutlivesTicketsThatNeverReachedTheBucket(t *testing.T) {
	s, way := open(t, 0, 300*time.Millisecond)
	f, err := tempDir(t).Open("own", os.O_RDWR|os.O_CREATE)
	check(t, errors.Join(err, s.Claim(cas.StoreID{1}, f, nil)))
	way.Down.Store(true)
	for range 2 {
		if s.issueTicket() == nil {
			t.Fatal("a ticket got through")
		}
	}
	way.Down.Store(false)
	s.service.Timeout = time.Minute
	check(t, errors.Join(s.Claim(cas.StoreID{1}, f, nil), f.Close()))
}
