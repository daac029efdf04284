package header

import (
	"bytes"
	"errors"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/qssfs/qssfs/internal/disk"
	"github.com/qssfs/qssfs/internal/disk/disktest"
)

const golden = "QSST\x01\x00\x01\x20" + "\x04\x03\x02\x61\x00\x00\x00\x00" +
	"\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00"

var goldenHeader = New(32, time.Unix(0x61020304, 999))

func goldenWith(at int, b byte) []byte {
	changed := []byte(golden)
	changed[at] = b
	return changed
}

func TestGoldenBytesBothWays(t *testing.T) {
	for width, name := range map[uint8]string{32: "QSST v1 blake3/32", 16: "QSST v1 blake3/16"} {
		h, stored := New(width, goldenHeader.Created), goldenWith(7, width)
		if got, err := Parse(stored); err != nil || got != h || !bytes.Equal(h.Bytes(), stored) || h.String() != name {
			t.Errorf("%s: parsed %v, %v; wrote %q", name, got, err, h.Bytes())
		}
	}
}

func TestEachRefusalIsItsOwnAndChangesNothing(t *testing.T) {
	for _, c := range []struct {
		name    string
		content []byte
		want    error
	}{
		{"photo.jpg", nil, ErrNoHeader},
		{"lost+found", nil, ErrEmpty},
		{FileName + disk.TempSuffix, []byte("QS"), ErrEmpty},
		{FileName, goldenWith(0, 'q'), ErrBadMagic},
		{FileName, goldenWith(5, 1), ErrUnsupportedVersion},
		{FileName, append(goldenWith(4, 2), 0), ErrUnsupportedVersion},
		{FileName, goldenWith(6, 2), ErrUnknownAlgorithm},
		{FileName, goldenWith(7, 20), ErrUnsupportedWidth},
		{FileName, goldenWith(16, 1), ErrReservedBytes},
		{FileName, goldenWith(31, 1), ErrReservedBytes},
		{FileName, nil, ErrWrongLength},
		{FileName, []byte(golden[:31]), ErrWrongLength},
		{FileName, []byte(golden + "\n"), ErrWrongLength},
	} {
		d := disktest.New()
		dir := d.Root()
		if err := disk.WriteFile(dir, c.name, c.content); err != nil {
			t.Fatal(err)
		}
		d.SetHook(func(op disktest.Op, path string) error {
			if op != disktest.OpOpen && op != disktest.OpRead && op != disktest.OpList && op != disktest.OpClose {
				t.Errorf("Read did %s on %s", op, path)
			}
			return nil
		})
		_, err := Read(dir)
		if names, _ := dir.List(); !errors.Is(err, c.want) || len(names) != 1 {
			t.Errorf("%s holding %q: got %v and left %v, want %v", c.name, c.content, err, names, c.want)
		}
	}
}

func TestPowerCutWhileCreatingLeavesEmptyOrAStore(t *testing.T) {
	d, rng := disktest.New(), rand.New(rand.NewPCG(1, 1))
	cut := func(mayBeEmpty bool) {
		for range 50 {
			if h, err := Read(d.PowerCut(rng).Root()); h != goldenHeader && (!mayBeEmpty || !errors.Is(err, ErrEmpty)) {
				t.Fatalf("got %v, %v", h, err)
			}
		}
	}
	d.SetHook(func(disktest.Op, string) error { cut(true); return nil })
	if err := Write(d.Root(), goldenHeader); err != nil {
		t.Fatal(err)
	}
	cut(false)
}

func TestWriteRefusesWhatReadWould(t *testing.T) {
	if err := Write(disktest.New().Root(), New(20, time.Now())); !errors.Is(err, ErrUnsupportedWidth) {
		t.Errorf("got %v", err)
	}
}

func FuzzParse(f *testing.F) {
	f.Add([]byte(golden))
	f.Fuzz(func(t *testing.T, b []byte) {
		if h, err := Parse(b); err == nil && !bytes.Equal(h.Bytes(), b) {
			t.Errorf("%q came back as %q", b, h.Bytes())
		}
	})
}
