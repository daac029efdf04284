package cas

import (
	"archive/tar"
	"bytes"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/qssfs/qssfs/internal/need"
)

var tarBodies = [][]byte{seededBytes(1, 300_001), {}, seededBytes(2, 1), seededBytes(3, 512), seededBytes(4, 40_000)}

func archiveOf(t testing.TB, format tar.Format, name string, bodies ...[]byte) []byte {
	var out bytes.Buffer
	w := tar.NewWriter(&out)
	for _, body := range bodies {
		noError(t, w.WriteHeader(&tar.Header{Format: format, Name: name, Size: int64(len(body))}))
		_, err := w.Write(body)
		noError(t, errors.Join(err, w.WriteHeader(&tar.Header{Format: format, Name: "link", Typeflag: tar.TypeSymlink, Linkname: name})))
	}
	noError(t, w.Close())
	return out.Bytes()
}

func nestedArchive(t testing.TB, depth int) []byte {
	archive := archiveOf(t, tar.FormatGNU, strings.Repeat("n", 200), tarBodies[1:]...)
	for range depth {
		archive = archiveOf(t, tar.FormatPAX, "é", archive, []byte("after"))
	}
	return archive
}

func sealHeader(h []byte, signed bool) {
	copy(h[tarChecksumAt:], "        ")
	sum := 0
	for _, b := range h[:tarRecord] {
		if sum += int(b); signed && b >= 0x80 {
			sum -= 256
		}
	}
	copy(h[tarChecksumAt:], fmt.Sprintf("%06o\x00", sum))
}

// v7Member returns a header with no magic and a signed checksum, and a padded body.
func v7Member(kind byte, size string, body []byte) []byte {
	h := make([]byte, tarRecord)
	copy(h, "résumé.txt")
	copy(h[tarSizeAt:], size)
	h[tarKindAt] = kind
	sealHeader(h, true)
	return slices.Concat(h, body, make([]byte, tarPadding(int64(len(body)))))
}

func contentBlocks(streams ...[]byte) (ids []BlockID) {
	for _, data := range streams {
		for _, cut := range cutWhole(data) {
			if !cut.Aside {
				ids = append(ids, Full.Sum(data[:cut.Len]))
			}
			data = data[cut.Len:]
		}
	}
	return ids
}

func requireCutAsLoose(t *testing.T, archive []byte, bodies ...[]byte) {
	t.Helper()
	if got, want := contentBlocks(archive), contentBlocks(bodies...); !slices.Equal(got, want) {
		t.Errorf("the archive's %d blocks are not the %d of its loose members", len(got), len(want))
	}
	for seed := range uint64(8) {
		requireSameCutsInPieces(t, archive, seed)
	}
}

func TestMembersAreCutAsLooseFiles(t *testing.T) {
	long, body := strings.Repeat("n", 700), tarBodies[4]
	ustar := archiveOf(t, tar.FormatUSTAR, "f", tarBodies...)
	plain := v7Member(0, "  116100 ", body)
	broken := slices.Clone(ustar)
	broken[0]++
	huge := bytes.Repeat([]byte("n"), MaxBlock+1)
	for name, c := range map[string]struct {
		archive []byte
		bodies  [][]byte
	}{
		"ustar":             {ustar, tarBodies},
		"GNU long names":    {archiveOf(t, tar.FormatGNU, long, tarBodies...), tarBodies},
		"pax long names":    {archiveOf(t, tar.FormatPAX, long, tarBodies...), tarBodies},
		"concatenated":      {slices.Concat(ustar, make([]byte, 9216), ustar), slices.Concat(tarBodies, tarBodies)},
		"from a header":     {ustar[512+300_032:], tarBodies[1:]},
		"nested":            {nestedArchive(t, 2), [][]byte{nestedArchive(t, 1), []byte("after")}},
		"nested, flattened": {nestedArchive(t, 1), append(slices.Clone(tarBodies[1:]), []byte("after"))},
		"v7":                {plain, [][]byte{body}},
		"base 256":          {v7Member('0', "\x80\x00\x00\x00\x00\x00\x00\x00\x00\x00\x9c\x40", body), [][]byte{body}},
		"pax size": {slices.Concat(v7Member('x', "36", []byte("16 a=9 size=123\n14 size=40000\n")), v7Member('L', "1", []byte("n")),
			v7Member('0', "0", body), v7Member('0', "1", []byte("x"))), [][]byte{body, []byte("x")}},
		"sized directory": {slices.Concat(v7Member('5', "10000", nil), plain), [][]byte{body}},
		"huge note":       {slices.Concat(v7Member('L', "1000001", huge), plain), [][]byte{huge, body}},
		"truncated":       {plain[:512+30_000], [][]byte{body[:30_000]}},
		"broken header":   {slices.Concat(plain, broken), [][]byte{body, broken}},
		"endless zeros":   {slices.Concat(plain, make([]byte, 2*MaxBlock+512)), [][]byte{body, make([]byte, 2*MaxBlock)}},
	} {
		t.Run(name, func(t *testing.T) { requireCutAsLoose(t, c.archive, c.bodies...) })
	}
}

func TestNestingPastTheLimitIsCutByContent(t *testing.T) {
	archive := nestedArchive(t, maxNesting)
	requireSameCutsInPieces(t, archive, 1)
	if slices.Contains(contentBlocks(archive), Full.Sum(tarBodies[2])) {
		t.Error("the innermost archive was looked into")
	}
}

func TestMembersOfGNUTarsArchivesAreFoundAfterASparseOne(t *testing.T) {
	program, dir := need.Program(t, "tar"), t.TempDir()
	f, err := os.Create(filepath.Join(dir, "sparse"))
	noError(t, err)
	for i := range int64(60) { // more runs than a header and one more record hold
		_, err := f.WriteAt([]byte("data"), i<<16)
		noError(t, err)
	}
	noError(t, errors.Join(f.Close(), os.WriteFile(filepath.Join(dir, "loose"), tarBodies[0], 0o600)))
	want := contentBlocks(tarBodies[0])
	for _, options := range []string{"-H v7", "-S -H oldgnu", "-S -H gnu -V label",
		"-S -H pax --sparse-version=0.0", "-S -H pax --sparse-version=0.1", "-S -H pax --sparse-version=1.0"} {
		archive, err := exec.Command(program, append(strings.Fields(options), "-cf", "-", "-C", dir, "sparse", "loose")...).Output()
		noError(t, err)
		if got := contentBlocks(archive); len(got) < len(want) || !slices.Equal(got[len(got)-len(want):], want) {
			t.Errorf("tar %s: the last member is not cut as a loose file", options)
		}
		requireSameCutsInPieces(t, archive, 1)
	}
}
