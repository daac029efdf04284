package store

import (
	"context"

	"github.com/qssfs/qssfs/internal/codec"
	"github.com/qssfs/qssfs/meta"
)

// descentPage is how many entries of each directory on its path a descent holds.
const descentPage = 256

// named is an inode, under one of its names.
type named struct {
	name string
	ino  Ino
	*meta.Object
}

// descend visits all that lies below top in a snapshot of the metadata, in the order
// of the listings. What visit returns for a directory is given to it with each of
// that directory's entries, which come next.
func descend[T any](ctx context.Context, view meta.Reader, top named, mark T, visit func(dir T, e named) (T, error)) error {
	for after, met := uint64(0), uint64(0); top.IsDir() && met < top.Size; {
		if err := ctx.Err(); err != nil {
			return err
		}
		page, err := listPage(view, top.ino, after, endOfListing, descentPage)
		if err != nil {
			return err
		}
		if met += uint64(len(page)); len(page) == 0 || met > top.Size {
			return codec.Corruptf("directory %d does not list its %d entries", top.ino, top.Size)
		}
		after = page[len(page)-1].Position
		entries, err := loadEntries(view, page)
		for i := 0; err == nil && i < len(entries); i++ {
			var inner T
			if inner, err = visit(mark, entries[i]); err == nil {
				err = descend(ctx, view, entries[i], inner, visit)
			}
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// loadEntries reads the inodes of a page.
func loadEntries(r meta.Reader, page []DirEntry) ([]named, error) {
	objects := scanObjects(r, page)
	entries := make([]named, len(page))
	for i, e := range page {
		if entries[i] = (named{e.Name, e.Ino, objects[e.Ino]}); entries[i].Object == nil {
			entries[i].Object = new(meta.Object)
			if err := meta.Require(r, objectKey(e.Ino), entries[i].Object); err != nil {
				return nil, err
			}
		}
	}
	return entries, nil
}

// findIn returns the inode at a path in a snapshot of the metadata.
func (s *Store) findIn(view meta.Reader, path string) (named, error) {
	attr, err := s.resolve(view, path)
	if err != nil {
		return named{}, about(path, err)
	}
	// The attributes show writes that are newer than the view.
	found := named{ino: attr.Ino, Object: new(meta.Object)}
	return found, meta.Require(view, objectKey(attr.Ino), found.Object)
}
