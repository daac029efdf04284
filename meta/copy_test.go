package meta_test

import (
	"fmt"
	"maps"
	"testing"

	"github.com/qssfs/qssfs/cas"
	"github.com/qssfs/qssfs/internal/codec"
	"github.com/qssfs/qssfs/meta"
)

func copyParts(t *testing.T, r meta.Reader) (packs [][]byte) {
	head := cas.CopyHead(cas.StoreID{1}, cas.Full)
	err := meta.WriteCopy(t.Context(), r, meta.CopyPart{}, 1000, func(part *meta.CopyPart) error {
		packs = append(packs, head.Wrap(part))
		return nil
	})
	if err != nil {
		t.Fatal(err)
	}
	return packs
}

func TestCopyInManyPartsRestoresEveryRow(t *testing.T) {
	from, to, want := newJournalled(t), newJournalled(t), map[string]string{}
	for i := range 20_000 {
		key := fmt.Sprint("a", i)
		want[key] = cas.DigestOf([]byte(key)).String()
		from.put(key, want[key])
	}
	snapshot, err := from.Snapshot()
	from.must(err)
	defer snapshot.Close()
	packs := copyParts(t, snapshot)
	for i, pack := range packs {
		var part meta.CopyPart
		from.must(cas.Unwrap(pack, cas.DigestOf(pack), &part))
		if len(packs) < 3 || part.Index != uint64(i) || part.Last != (i == len(packs)-1) {
			t.Fatalf("part %d of %d says %d, %v", i, len(packs), part.Index, part.Last)
		}
		from.must(part.Restore(to.backend))
	}
	got := map[string]string{}
	from.must(to.View(func(r meta.Reader) error {
		return meta.Each(r, meta.All('a'), func(key string, x *meta.Xattr) bool {
			got[key] = string(x.Value)
			return true
		})
	}))
	if !maps.Equal(got, want) {
		t.Errorf("%d rows came back, and not the %d that were copied", len(got), len(want))
	}
}

func FuzzCopyPart(f *testing.F) {
	const rawFrame = "\x28\xb5\x2f\xfd\x00\x00\x91\x00\x00" // zstd: one raw block of 18 bytes
	const one = "\x01\x00\x00\x00\x00\x00\x00\x00"
	f.Add(codec.Append(nil, &meta.CopyPart{Rows: []byte(rawFrame + one + one + "dv")}))
	f.Add(codec.Append(nil, &meta.Upkeep{CopyPacks: make([]cas.Digest, 2)}))
	f.Fuzz(func(t *testing.T, data []byte) {
		var part meta.CopyPart
		_ = codec.Decode(data, new(meta.Upkeep))
		if codec.Decode(data, &part) == nil {
			_ = part.Restore(newJournalled(t).backend)
		}
	})
}
