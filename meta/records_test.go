package meta

import (
	"bytes"
	"encoding/hex"
	"errors"
	"reflect"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/qssfs/qssfs/cas"
	"github.com/qssfs/qssfs/internal/codec"
)

// golden is a record and its stored form in hex. A "^" stands before the byte that
// gives its type, and a "|" before the one that gives the width of its ids.
type golden struct {
	name   string
	record codec.Record
	hex    string
}

func (g golden) bytes() []byte {
	b, err := hex.DecodeString(strings.NewReplacer(" ", "", "^", "", "|", "").Replace(g.hex))
	if err != nil {
		panic(err)
	}
	return b
}

func (g golden) offsetOf(mark string) int {
	before, _, found := strings.Cut(g.hex, mark)
	if !found {
		return -1
	}
	return len(golden{hex: before}.bytes())
}

func (g golden) blank() codec.Record {
	return reflect.New(reflect.TypeOf(g.record).Elem()).Interface().(codec.Record)
}

// u64 spells a number below 256 in eight bytes.
func u64(n byte) string { return hex.EncodeToString([]byte{n}) + "00000000000000 " }

func goldens() []golden {
	id := func(w cas.Width) (id cas.BlockID) {
		copy(id[:w], bytes.Repeat([]byte{0xab}, int(w)))
		return id
	}
	md5, md5Hex := cas.ContentHash(bytes.Repeat([]byte{0xcd}, 16)), strings.Repeat("cd", 16)
	object := func(typ ObjectType, size uint64, tree Tree) *Object {
		return &Object{
			Type: typ, Size: size, Ctime: Time{-1, 2}, Mode: 0o100644, UID: 3, GID: 4, Rdev: 5, Nlink: 6, Subdirs: 7,
			Atime: Time{8, 9}, Mtime: Time{10, 11}, Btime: Time{12, 13}, Parent: 14, Realm: 15, Serial: 16, XattrBytes: 17, Tree: tree,
		}
	}
	const ctime, noMD5 = "ffffffffffffffff 02000000 ", "00 00000000000000000000000000000000 "
	attrs := "a4810000 03000000 04000000 05000000 " + u64(6) + u64(7) + u64(8) + "09000000" + u64(10) + "0b000000" +
		u64(12) + "0d000000" + u64(14) + u64(15) + u64(16) + u64(17)
	inline := object(Inline, 2, Tree{})
	inline.Data = []byte("hi")
	hole, holeHex := Tree{Extents: Extents{{Len: 9}}}, "|00"+u64(0)+"00"+u64(1)+u64(9)+u64(0)+u64(0)

	all := []golden{
		{"object", inline, "01 ^00" + u64(2) + ctime + noMD5 + attrs + u64(2) + "6869"},
		{"object", object(Single, 9, hole), "01 ^01" + u64(9) + ctime + noMD5 + attrs + holeHex},
		{"part", &Part{Bucket: "b", Key: "é", UploadID: "u", Number: 1, MD5: md5},
			"01" + u64(0) + u64(1) + u64(1) + "62" + u64(2) + "c3a9" + u64(1) + "75" + md5Hex + u64(0) + "00000000 |00" + u64(0) + "00" + u64(0)},
		{"piece", &Piece{Refs: 2, Tree: Tree{Extents: Extents{{Len: 9, Data: 4, Height: 3, Piece: 7}}}},
			"01" + u64(2) + "|00" + u64(0) + "03" + u64(1) + u64(9) + u64(4) + u64(7)},
		{"block", &Block{Size: 5, Place: cas.Place{Pack: 6, Offset: 7}, Refs: 8}, "01" + u64(5) + "10" + u64(6) + u64(7) + u64(8)},
		{"bucket", &Bucket{Ctime: 1, Name: "\xff", Policy: WriteOnce | Public, MaxSize: 2, KeepUntil: 3, Password: []byte{4}, Files: 5, Bytes: 6, Source: 7},
			"01" + u64(1) + u64(1) + "ff 0c000000" + u64(2) + u64(3) + u64(1) + "04" + u64(5) + u64(6) + u64(7)},
		{"entry", &Entry{Ino: 1, Type: 0o40000, Position: 3}, "01" + u64(1) + "00400000" + u64(3)},
		{"listing", &Listing{Ino: 1, Type: 0o40000, Name: "\xfe"}, "01" + u64(1) + "00400000" + u64(1) + "fe"},
		{"xattr", &Xattr{Value: []byte{0}}, "01" + u64(1) + "00"},
		{"marker", &Marker{}, "01"},
		{"totals", &Totals{1, 2, 3, 4, 5, 6, 7, 8, 9, 10}, "01" + u64(1) + u64(2) + u64(3) + u64(4) + u64(5) + u64(6) + u64(7) + u64(8) + u64(9) + u64(10)},
		{"pack totals", &PackTotals{1, 2, 3, 4}, "01" + u64(1) + u64(2) + u64(3) + u64(4)},
		{"pack use", &PackUse{1, 2, true}, "01" + u64(1) + u64(2) + "01"},
		{"pack", &cas.Pack{Digest: cas.Digest(id(32)), Size: 9, Frames: cas.Frames{{Start: 1, Size: 4, At: 2, Stored: 3}}},
			"01" + strings.Repeat("ab", 32) + u64(9) + u64(1) + "01000000 04000000 02000000 03000000"},
		{"state", &State{Store: cas.StoreID(md5), Journal: JournalID(md5), Checkpoint: 1, Cutter: "c", Features: []string{"f"}},
			"01" + md5Hex + md5Hex + u64(1) + u64(1) + "63" + u64(1) + u64(1) + "66"},
		{"journal mark", &Mark{cas.StoreID(md5), JournalID(md5), 1, 2}, "01" + md5Hex + md5Hex + u64(1) + u64(2)},
	}
	for _, w := range []cas.Width{cas.Short, cas.Full} {
		width, idHex := "|"+hex.EncodeToString([]byte{byte(w)}), strings.Repeat("ab", int(w))
		tree := Tree{Width: w, Extents: Extents{{Len: 4, Data: 4, Offset: 1, Block: id(w)}, {Len: 5}}}
		treeHex := width + u64(1) + idHex + "00" + u64(2) + u64(4) + u64(4) + u64(1) + u64(5) + u64(0) + u64(0)
		multipart := object(Multipart, 9, tree)
		multipart.HasMD5, multipart.MD5, multipart.Parts = true, md5, 3
		ref, refHex := cas.Ref{ID: id(w), Size: 1, Place: cas.Place{Pack: 2, Offset: 3}}, idHex+"03000000 01000000"
		frame, frameHex := cas.Frame{Start: 3, Size: 1, At: 9, Stored: 1}, "03000000 01000000 09000000 01000000"
		all = append(all,
			golden{"object", object(Single, 9, tree), "01 ^01" + u64(9) + ctime + noMD5 + attrs + treeHex},
			golden{"object", multipart, "01 ^02" + u64(9) + ctime + "01" + md5Hex + attrs + u64(3) + treeHex},
			golden{"part", &Part{Size: 9, Number: -1, MD5: md5, Mtime: Time{1, 2}, Tree: tree},
				"01" + u64(9) + "ffffffffffffffff" + u64(0) + u64(0) + u64(0) + md5Hex + u64(1) + "02000000" + treeHex},
			golden{"piece", &Piece{Refs: 1, Tree: tree}, "01" + u64(1) + treeHex},
			golden{"pack contents", &cas.TOC{
				Head:   cas.Head{Kind: cas.DataPack, Width: w, Store: cas.StoreID(md5), No: 2, Nonce: [8]byte{7}},
				Frames: cas.Frames{frame}, Blocks: []cas.Ref{ref},
			}, "01 5153504b ^01" + width + md5Hex + u64(2) + u64(7) + u64(1) + frameHex + u64(1) + refHex},
			golden{"journal", &operation{
				seq: 5, width: w, notes: []cas.Note{{Ref: ref, Data: []byte{6}}, {Ref: ref, Frame: frame}},
				changes: []change{{key: "k", value: []byte{1}}, {key: "l"}},
			}, "01" + u64(5) + width + u64(2) + u64(2) + refHex + u64(1) + "06" + u64(2) + refHex + u64(0) + frameHex +
				u64(2) + u64(1) + "6b" + u64(1) + "01" + u64(1) + "6c" + u64(0)},
		)
	}
	return all
}

func TestRecordsHaveTheirGoldenBytes(t *testing.T) {
	for _, g := range goldens() {
		if got := codec.Append(nil, g.record); !bytes.Equal(got, g.bytes()) {
			t.Errorf("%s encodes as\n%x, not\n%x", g.name, got, g.bytes())
		}
		if got := g.blank(); codec.Decode(g.bytes(), got) != nil || !reflect.DeepEqual(got, g.record) {
			t.Errorf("%s decodes as %+v, not %+v", g.name, got, g.record)
		}
	}
	if got := len(codec.Append(nil, &Object{})); got != InlineOverhead {
		t.Errorf("an empty object takes %d bytes, not InlineOverhead", got)
	}
}

func requireFault(t *testing.T, g golden, data []byte, fault codec.Fault) codec.Error {
	t.Helper()
	err := codec.Decode(data, g.blank())
	got, ok := errors.AsType[*codec.Error](err)
	if !ok || got.Fault != fault || got.Record != g.name || errors.Is(err, codec.ErrCorrupt) == (fault == codec.UnknownVersion) {
		t.Fatalf("%s %x: got %v, want fault %d", g.name, data, err, fault)
	}
	return *got
}

func TestEachFaultInARecordHasItsOwnError(t *testing.T) {
	for _, g := range goldens() {
		data := g.bytes()
		for n := range data {
			if e := requireFault(t, g, data[:n], codec.Truncated); e.Got != uint64(n) || e.Needed <= e.Got {
				t.Fatalf("%s cut to %d bytes: %v", g.name, n, e)
			}
		}
		if e := requireFault(t, g, append(slices.Clone(data), 0, 0), codec.TrailingBytes); e.Got != 2 {
			t.Fatal(e)
		}
		for at, fault := range map[int]codec.Fault{0: codec.UnknownVersion, g.offsetOf("^"): codec.UnknownType, g.offsetOf("|"): codec.InvalidIDWidth} {
			if bad := slices.Clone(data); at >= 0 {
				bad[at] = 17
				requireFault(t, g, bad, fault)
			}
		}
	}
	part, piece := golden{name: "part", record: &Part{}}, golden{name: "piece", record: &Piece{}}
	if e := requireFault(t, part, codec.Append(nil, &Part{Key: "\xff"}), codec.InvalidUTF8); e.Field != "key" {
		t.Fatal(e)
	}
	if e := requireFault(t, piece, golden{hex: "01" + u64(1) + "20 ffffffffffffff7f"}.bytes(), codec.LengthOverflow); e.Field != "ids" {
		t.Fatal(e)
	}
	requireFault(t, piece, golden{hex: "01" + u64(1) + "00" + u64(1) + "00"}.bytes(), codec.InvalidIDWidth)
}

func FuzzRecords(f *testing.F) {
	kinds := goldens()
	for i, g := range kinds {
		f.Add(uint8(i), g.bytes())
	}
	f.Fuzz(func(t *testing.T, kind uint8, data []byte) {
		g := kinds[int(kind)%len(kinds)]
		first, second := g.blank(), g.blank()
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		err := codec.Decode(data, first)
		if runtime.ReadMemStats(&after); after.TotalAlloc-before.TotalAlloc > 64<<10+16*uint64(len(data)) {
			t.Fatalf("%d bytes allocated for %d of input", after.TotalAlloc-before.TotalAlloc, len(data))
		}
		if err != nil {
			if !errors.Is(err, codec.ErrCorrupt) && !errors.Is(err, codec.ErrNewer) {
				t.Fatal(err)
			}
			return
		}
		again := codec.Append(nil, first)
		if err := codec.Decode(again, second); err != nil || !bytes.Equal(codec.Append(nil, second), again) {
			t.Fatalf("%x does not survive a round trip: %v", data, err)
		}
	})
}

func FuzzJournalFraming(f *testing.F) {
	f.Add(golden{hex: u64(1) + "00000000 01"}.bytes())
	f.Fuzz(func(t *testing.T, data []byte) {
		if body, err := readRecord(bytes.NewReader(data), int64(len(data)), JournalID{}, nil); err != nil || cap(body) > 2*len(data) {
			t.Fatalf("a body of %d bytes from %d: %v", cap(body), len(data), err)
		}
	})
}
