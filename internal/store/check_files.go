package store

import (
	"cmp"
	"crypto/md5"
	"errors"
	"fmt"
	"slices"

	"github.com/qssfs/qssfs/cas"
	"github.com/qssfs/qssfs/internal/codec"
	"github.com/qssfs/qssfs/meta"
)

func (c *checker) damagedInode(ino Ino) { c.locked(func() { c.badInodes[ino] = true }) }

// hashes checks the MD5 of each file and part that has one of its content.
func (c *checker) hashes() error {
	good := map[cas.Digest]bool{} // so that a tree that snapshots share is read once
	verify := func(ino Ino, want cas.ContentHash, inline []byte, tree meta.Tree) error {
		same := cas.DigestOf(codec.Append(slices.Concat(want[:], inline), &meta.Piece{Tree: tree}))
		var known bool
		if c.locked(func() { known = good[same] }); known {
			return nil
		}
		switch got, err := c.md5(inline, tree.Extents); {
		case errors.Is(err, codec.ErrCorrupt): // which another stage names
		case err != nil:
			return err
		case got != want:
			c.problem("inode %d has the MD5 %s, and says %s", ino, got, want)
			c.damagedInode(ino)
		default:
			c.locked(func() { remember(good, same, true) })
		}
		return nil
	}
	return onAllCores(func(start func(func() error) error) error {
		err := scan(c.ctx, c.r, meta.All(meta.KindObject), func(key string, o *meta.Object) error {
			if !o.HasMD5 || o.Type == meta.Multipart {
				return nil
			}
			return start(func() error { return verify(keyIno(key), o.MD5, o.Data, o.Tree) })
		})
		if err != nil {
			return err
		}
		return scan(c.ctx, c.r, meta.All(meta.KindPart), func(key string, p *meta.Part) error {
			return start(func() error { return verify(keyIno(key), p.MD5, nil, p.Tree) })
		})
	})
}

func (c *checker) md5(inline []byte, root meta.Extents) (cas.ContentHash, error) {
	hash := md5.New()
	hash.Write(inline)
	size, _ := root.Sum()
	use := func(parts [][]byte) {
		for _, part := range parts {
			hash.Write(part)
		}
	}
	for at, retried := uint64(0), false; at < size; {
		end := min(at+MaxView, size)
		p, err := c.s.planTree(c.r, root, at, end)
		if err == nil {
			err = cmp.Or(c.ctx.Err(), p.carryOut(c.s.reader, true, at, end, use))
		}
		if err == nil {
			at, retried = end, false
		} else if c.s.places.forget(p.refs); retried {
			return cas.ContentHash{}, err
		} else {
			retried = true
		}
	}
	return cas.ContentHash(hash.Sum(nil)), nil
}

// extents checks that no extent reaches past the end of its block.
func (c *checker) extents() (failure error) {
	var id cas.BlockID
	var block meta.Block
	err := c.eachExtent(func(e *meta.Extent) {
		if !e.IsBlock() || failure != nil {
			return
		}
		if e.Block != id {
			id, block = e.Block, meta.Block{Size: cas.MaxBlock}
			_, failure = meta.Load(c.r, meta.BlockKey(id, c.s.width), &block)
		}
		if failure == nil && uint64(e.Offset)+e.Len > block.Size {
			c.problem("an extent reaches past the end of block %s", id)
			c.locked(func() { c.badTrees = true })
		}
	}, nil)
	return errors.Join(err, failure)
}

// nameFiles finds the files that the damage touches. It follows the other stages.
func (c *checker) nameFiles() error {
	var err error
	if len(c.bad) > 0 || c.badTrees || c.unreadable {
		verdicts := map[meta.Extent]bool{}
		err = scan(c.ctx, c.r, meta.All(meta.KindObject), func(key string, o *meta.Object) error {
			bad, err := c.reachesDamage(o.Tree.Extents, verdicts)
			if (bad || errors.Is(err, codec.ErrCorrupt)) && o.Nlink > 0 {
				c.badInodes[keyIno(key)] = true
			}
			return c.unlessDamage(err)
		})
	}
	if c.report.DamagedFileCount = uint64(len(c.badInodes)); len(c.badInodes) == 0 && !c.unreadable {
		return err
	}
	paths := c.paths()
	defer func() { slices.Sort(c.report.DamagedFiles) }()
	return errors.Join(err, every(c, meta.KindEntry, func(key string, e *meta.Entry) {
		if c.unreadable && !c.badInodes[e.Ino] {
			if _, err := meta.Load(c.r, objectKey(e.Ino), new(meta.Object)); errors.Is(err, codec.ErrCorrupt) {
				c.badInodes[e.Ino] = true
				c.report.DamagedFileCount++
			}
		}
		if c.badInodes[e.Ino] && len(c.report.DamagedFiles) < maxListed {
			c.report.DamagedFiles = append(c.report.DamagedFiles, paths.of(keyIno(key), meta.KeyName(key)))
		}
	})())
}

func (c *checker) reachesDamage(extents meta.Extents, verdicts map[meta.Extent]bool) (bool, error) {
	for _, e := range extents {
		bad, known := verdicts[e]
		var err error
		switch {
		case e.IsBlock():
			var b meta.Block
			_, err = meta.Load(c.r, meta.BlockKey(e.Block, c.s.width), &b)
			bad = uint64(e.Offset)+e.Len > b.Size || c.isBad(b.Place)
		case e.Height > 0 && !known:
			var p meta.Piece
			if _, err = meta.Load(c.r, meta.Key(meta.KindPiece, e.Piece), &p); err == nil {
				if bad = extentOf(e.Piece, &p) != e; !bad {
					bad, err = c.reachesDamage(p.Extents, verdicts)
				}
			}
			remember(verdicts, e, bad)
		}
		if bad || err != nil {
			return bad, err
		}
	}
	return false, nil
}

// pathFinder gives paths in a checker's snapshot, however damaged that is.
type pathFinder struct {
	c    *checker
	dirs map[Ino]string
}

func (c *checker) paths() pathFinder {
	return pathFinder{c, map[Ino]string{Root: "", snapshotsIno: "/" + SnapshotsName}}
}

func (f pathFinder) of(dir Ino, name string) string {
	if _, known := f.dirs[dir]; !known {
		f.dirs[dir] = fmt.Sprintf("inode %d", dir) // which also ends a cycle
		var obj meta.Object
		if meta.Require(f.c.r, objectKey(dir), &obj) == nil {
			if e, _ := f.c.findName(obj.Parent, dir); e != nil {
				f.dirs[dir] = f.of(obj.Parent, e.Name)
			}
		}
	}
	return f.dirs[dir] + "/" + name
}
