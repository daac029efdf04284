package store

import (
	"cmp"
	"context"
	"errors"
	"io"
	"iter"
	"slices"

	"github.com/qssfs/qssfs/cas"
	"github.com/qssfs/qssfs/meta"
)

// shelvedCopy is a copy of the metadata as the shelf alone shows it.
type shelvedCopy struct {
	meta.CopyPart // its last, less the rows
	packs         []cas.Pack
}

// readPack returns as much of a pack as can be read.
func (s *Store) readPack(p cas.Pack) ([]byte, error) {
	content := make([]byte, min(p.Size, cas.MaxObjectBytes))
	n, err := cas.Origin(s.shelf).ReadAt(p.Digest, content, 0)
	if errors.Is(err, io.EOF) {
		err = nil
	}
	return content[:n], err
}

func (s *Store) readCopyPart(p cas.Pack) (part meta.CopyPart, err error) {
	content, err := s.readPack(p)
	if err == nil {
		err = cas.Unwrap(content, p.Digest, &part)
	}
	return part, err
}

// surveyShelf returns the head that the shelf's packs agree on, and the newest whole
// copy of the metadata among them. Either is nil if there is none.
func (s *Store) surveyShelf(ctx context.Context) (head *cas.Head, newest *shelvedCopy, err error) {
	type found struct {
		cas.Pack
		meta.CopyPart
	}
	copies := map[cas.Head][]found{}
	err = s.shelf.List(func(id cas.Digest, size int64) error {
		f := found{Pack: cas.Pack{Digest: id, Size: uint64(size)}}
		toc, err := s.readTOC(f.Pack)
		if err == nil && toc.Kind == cas.CopyPack {
			if f.CopyPart, err = s.readCopyPart(f.Pack); err == nil {
				f.Rows = nil
				copies[toc.Head] = append(copies[toc.Head], f)
			}
		}
		switch {
		case cas.IsDamage(err):
		case err != nil:
			return err
		case head != nil && head.Store != toc.Store:
			return errors.New(s.shelfName() + " holds the packs of more than one store")
		default:
			head = &toc.Head
		}
		return ctx.Err()
	})
	for _, parts := range copies {
		slices.SortFunc(parts, func(a, b found) int { return cmp.Compare(a.Index, b.Index) })
		last := parts[len(parts)-1]
		if last.Last && last.Index == uint64(len(parts)-1) && (newest == nil || last.Taken > newest.Taken) {
			newest = &shelvedCopy{CopyPart: last.CopyPart}
			for _, part := range parts {
				newest.packs = append(newest.packs, part.Pack)
			}
		}
	}
	return head, newest, err
}

// eachPart visits the parts of a copy, which may be nil, in order.
func (s *Store) eachPart(c *shelvedCopy, visit func(*meta.CopyPart) error) error {
	for i := 0; c != nil && i < len(c.packs); i++ {
		part, err := s.readCopyPart(c.packs[i])
		if err == nil {
			err = visit(&part)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// patched reads damaged metadata in order of key, and fills its gaps from an older copy.
type patched struct {
	meta.Reader
	older func() (copiedRow, bool) // gives each row once
	row   copiedRow                // the last that it gave

	gaps  int
	stale []Ino // that come from the older copy
}

// copiedRow is a row of a copy, or why no more can be read.
type copiedRow struct {
	key   string
	value []byte
	err   error
}

func (s *Store) rowsOf(c *shelvedCopy) iter.Seq[copiedRow] {
	return func(yield func(copiedRow) bool) {
		err := s.eachPart(c, func(part *meta.CopyPart) error {
			return part.Each(func(key string, value []byte) error {
				if !yield(copiedRow{key: key, value: value}) {
					return errStop
				}
				return nil
			})
		})
		if err != nil && !errors.Is(err, errStop) {
			yield(copiedRow{err: err})
		}
	}
}

func (p *patched) Scan(from, to string, visit func(string, []byte) bool) error {
	for from < to {
		err := p.Reader.Scan(from, to, visit)
		gap, ok := errors.AsType[*meta.GapError](err)
		if !ok {
			return err
		}
		p.gaps++
		from = min(gap.Keys.To, to)
		for more := true; more && p.row.key < from; p.row, more = p.older() {
			if p.row.err != nil {
				return p.row.err
			} else if p.row.key < gap.Keys.From {
				continue
			} else if meta.Kind(p.row.key[0]) == meta.KindObject {
				p.stale = listed(p.stale, keyIno(p.row.key))
			}
			if !visit(p.row.key, p.row.value) {
				return nil
			}
		}
	}
	return nil
}
