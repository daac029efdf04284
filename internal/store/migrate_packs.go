package store

import (
	"context"
	"errors"
	"io"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/qssfs/qssfs/cas"
	"github.com/qssfs/qssfs/internal/codec"
	"github.com/qssfs/qssfs/meta"
)

// copiers is how many packs a migration has in memory and on the way.
const copiers = 4

func (m *migration) copyPacks(ctx context.Context) error {
	from, to := cas.Origin(m.src.shelf), cas.Origin(m.dst.shelf)
	wanted, err := packSizes(from)
	if err != nil {
		return err
	}
	present, err := packSizes(to)
	if err != nil {
		return err
	}
	if err := m.requireRecorded(wanted); err != nil {
		return err
	}
	var total int64
	for _, size := range wanted {
		total += size
	}
	var mu sync.Mutex
	copying, ctx := errgroup.WithContext(ctx)
	copying.SetLimit(copiers)
	for id, size := range wanted {
		copying.Go(func() error {
			_, there := present[id]
			resumed := m.ledger.verified[id] && present[id] == size
			err := ctx.Err()
			if err == nil && !resumed {
				err = copyPack(to, from, id, size, there)
			}
			mu.Lock()
			defer mu.Unlock()
			if m.Packs, m.Bytes = m.Packs+1, m.Bytes+size; resumed {
				m.Resumed++
			} else if err == nil {
				err = m.ledger.add(id)
			}
			m.progress(CopyingPacks, m.Bytes, total)
			return err
		})
	}
	return copying.Wait()
}

func packSizes(shelf cas.Shelf) (map[cas.Digest]int64, error) {
	sizes := map[cas.Digest]int64{}
	return sizes, shelf.List(func(id cas.Digest, size int64) error {
		sizes[id] = size
		return nil
	})
}

func damagedSource(id cas.Digest) error {
	return codec.Corruptf(`pack %s of the source is damaged or missing; "qssfs check" names the files that it affects`, id)
}

// requireRecorded makes sure that every pack of the metadata is among the listed ones.
func (m *migration) requireRecorded(listed map[cas.Digest]int64) error {
	r, err := m.src.db.Snapshot()
	if err != nil {
		return err
	}
	defer r.Close()
	var missing error
	err = meta.Each(r, meta.All(meta.KindPack).After(meta.PackTotalsKey), func(_ string, pack *cas.Pack) bool {
		if _, ok := listed[pack.Digest]; !ok {
			missing = damagedSource(pack.Digest)
		}
		return missing == nil
	})
	return errors.Join(err, missing)
}

// copyPack ends by hashing what the destination holds. It replaces what was there
// only if that is wrong.
func copyPack(to, from cas.Shelf, id cas.Digest, size int64, there bool) error {
	if size > cas.MaxObjectBytes {
		return damagedSource(id)
	}
	content := make([]byte, size+1) // one more shows a pack that is too long
	holds := func(shelf cas.Shelf) (bool, error) {
		n, err := shelf.ReadAt(id, content, 0)
		if errors.Is(err, io.EOF) {
			err = nil
		}
		return int64(n) == size && cas.DigestOf(content[:n]) == id, err
	}
	if there {
		if ok, err := holds(to); ok || err != nil {
			return err
		}
		if err := to.Remove(id); err != nil {
			return err
		}
	}
	if ok, err := holds(from); err != nil {
		return err
	} else if !ok {
		return damagedSource(id)
	}
	if err := to.Put(content[:size], id); err != nil {
		return err
	}
	ok, err := holds(to)
	if err == nil && !ok {
		return codec.Corruptf("pack %s reads back wrong from the destination", id)
	}
	return err
}
