package store

import (
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"slices"

	"github.com/qssfs/qssfs/cas"
	"github.com/qssfs/qssfs/meta"
)

// packInfo is what the metadata says of one pack.
type packInfo struct {
	no     cas.PackNo
	record *cas.Pack // nil while it is open, or if it is lost
	named  bool      // it has a PackUse
	meta.PackUse
}

func packUseKey(no cas.PackNo) string { return meta.Key(meta.KindPackUse, no) }

func loadPack(r meta.Reader, no cas.PackNo) (p packInfo, err error) {
	p.no = no
	var record cas.Pack
	found, err := meta.Load(r, meta.Key(meta.KindPack, no), &record)
	if err != nil {
		return p, err
	} else if found {
		p.record = &record
	}
	p.named, err = meta.Load(r, packUseKey(no), &p.PackUse)
	return p, err
}

func (s *Store) packInfo(no cas.PackNo) (packInfo, error) { return loadPack(current{s.db}, no) }

func loadPackTotals(r meta.Reader) (totals meta.PackTotals, err error) {
	err = meta.Require(r, meta.PackTotalsKey, &totals)
	return totals, err
}

var packRecords = meta.All(meta.KindPack).After(meta.PackTotalsKey)

// eachPack visits the packs that have a record, and then those that have only a PackUse.
func eachPack(ctx context.Context, r meta.Reader, visit func(packInfo) error) error {
	var recorded []cas.PackNo
	err := scan(ctx, r, packRecords, func(key string, record *cas.Pack) (err error) {
		p := packInfo{no: meta.KeyNumber[cas.PackNo](key), record: record}
		if p.named, err = meta.Load(r, packUseKey(p.no), &p.PackUse); err != nil {
			return err
		}
		recorded = append(recorded, p.no)
		return visit(p)
	})
	if err != nil {
		return err
	}
	return scan(ctx, r, meta.All(meta.KindPackUse), func(key string, use *meta.PackUse) error {
		no := meta.KeyNumber[cas.PackNo](key)
		if _, seen := slices.BinarySearch(recorded, no); seen {
			return nil
		}
		return visit(packInfo{no: no, named: true, PackUse: *use})
	})
}

// searchIndex finds the blocks of packs that have no table of contents, by reading
// every block record. Each pack's are in order of Offset.
func searchIndex(ctx context.Context, r meta.Reader, packs ...cas.PackNo) (map[cas.PackNo][]cas.Ref, error) {
	found := map[cas.PackNo][]cas.Ref{}
	err := scan(ctx, r, meta.All(meta.KindBlock), func(key string, b *meta.Block) error {
		if no := b.Place.Pack; slices.Contains(packs, no) {
			found[no] = append(found[no], b.Ref(meta.KeyBlock(key)))
		}
		return nil
	})
	for _, refs := range found {
		slices.SortFunc(refs, func(a, b cas.Ref) int { return cmp.Compare(a.Offset, b.Offset) })
	}
	return found, err
}

// blockAt returns a block's record if that points to ref, or else nil.
func (s *Store) blockAt(r meta.Reader, ref cas.Ref) (*meta.Block, error) {
	var b meta.Block
	if found, err := meta.Load(r, meta.BlockKey(ref.ID, s.width), &b); !found || err != nil || b.Ref(ref.ID) != ref {
		return nil, err
	}
	return &b, nil
}

// Work on many blocks goes in steps of at most these sizes.
const (
	stepBlocks = 512
	stepBytes  = 4 << 20
)

// inSteps hands refs to step a few at a time.
func inSteps(ctx context.Context, refs []cas.Ref, step func([]cas.Ref) error) error {
	for len(refs) > 0 {
		n := 0
		for size := 0; n < min(len(refs), stepBlocks) && size < stepBytes; n++ {
			size += int(refs[n].Size)
		}
		if err := ctx.Err(); err != nil {
			return err
		}
		if err := step(refs[:n]); err != nil {
			return err
		}
		refs = refs[n:]
	}
	return nil
}

// readStored reads one step of blocks from storage, and verifies them. visit gets
// nil for a damaged one.
func (s *Store) readStored(refs []cas.Ref, visit func(i int, data []byte)) (failure error) {
	s.reader.Uncached().Read(refs, true, func(i int, data []byte, err error) {
		if _, damaged := errors.AsType[*cas.DamageError](err); err == nil || damaged {
			visit(i, data)
		} else {
			failure = err
		}
	})
	return failure
}

// blocksOf reads a recorded pack's table of contents.
func (s *Store) blocksOf(p packInfo) ([]cas.Ref, error) {
	return cas.Contents(cas.Origin(s.shelf), p.no, p.record)
}

// verifyPack reads a recorded pack through. It returns the blocks whenever the table
// of contents can be read.
func (s *Store) verifyPack(p packInfo) ([]cas.Ref, error) {
	refs, err := s.blocksOf(p)
	if err == nil {
		err = cas.Verify(cas.Origin(s.shelf), p.record, refs, s.width)
	}
	return refs, err
}

// changeUse changes a pack's PackUse, if it has one.
func (t *txn) changeUse(no cas.PackNo, change func(*meta.PackUse)) error {
	var use meta.PackUse
	if found, err := meta.Load(t, packUseKey(no), &use); !found || err != nil {
		return err
	}
	was := use
	if change(&use); use == was {
		return nil
	}
	if t.Put(packUseKey(no), &use); use.Damaged == was.Damaged {
		return nil
	}
	t.counts.thin(no)
	return t.changeUpkeep(func(u *meta.Upkeep) {
		if use.Damaged {
			u.DamagedPacks++
		} else {
			u.DamagedPacks = minus(u.DamagedPacks, 1)
		}
	})
}

func loadUpkeep(r meta.Reader) (u meta.Upkeep, err error) {
	_, err = meta.Load(r, meta.UpkeepKey, &u)
	return u, err
}

func (t *txn) changeUpkeep(change func(*meta.Upkeep)) error {
	u, err := loadUpkeep(t)
	if err == nil {
		change(&u)
		t.Put(meta.UpkeepKey, &u)
	}
	return err
}

// digestSet holds the names of millions of packs, by their first eight bytes.
type digestSet map[uint64]struct{}

func (set digestSet) add(id cas.Digest) { set[binary.LittleEndian.Uint64(id[:])] = struct{}{} }

func (set digestSet) has(id cas.Digest) bool {
	_, ok := set[binary.LittleEndian.Uint64(id[:])]
	return ok
}

func (s *Store) label() []byte { return cas.Label(s.db.Store(), s.width) }

// strays returns the packs on the shelf that are not the label, the latest copy of
// the metadata, or recorded in r. A crash leaves a few. It gives them no Frames.
func (s *Store) strays(ctx context.Context, r meta.Reader) (strays []cas.Pack, err error) {
	known := digestSet{}
	known.add(cas.DigestOf(s.label()))
	upkeep, err := loadUpkeep(r)
	if err != nil {
		return nil, err
	}
	for _, id := range upkeep.CopyPacks {
		known.add(id)
	}
	err = scan(ctx, r, packRecords, func(_ string, p *cas.Pack) error {
		known.add(p.Digest)
		return nil
	})
	if err != nil {
		return nil, err
	}
	err = s.shelf.List(func(id cas.Digest, size int64) error {
		if !known.has(id) {
			strays = append(strays, cas.Pack{Digest: id, Size: uint64(size)})
		}
		return ctx.Err()
	})
	slices.SortFunc(strays, func(a, b cas.Pack) int { return slices.Compare(a.Digest[:], b.Digest[:]) })
	return strays, err
}

func (s *Store) readTOC(p cas.Pack) (*cas.TOC, error) {
	return cas.ReadTOC(cas.Shelved{Shelf: cas.Origin(s.shelf), Digest: p.Digest}, int64(p.Size))
}

// verifySpare checks a pack against its name alone.
func (s *Store) verifySpare(id cas.Digest) error {
	const buffer = 1 << 20 // which is all that Verify takes from the size
	return cas.Verify(cas.Origin(s.shelf), &cas.Pack{Digest: id, Size: buffer}, nil, s.width)
}
