package cas

import (
	"encoding/hex"
	"errors"
	"io"
	"io/fs"
	"os"
	"strings"
	"time"

	"github.com/qssfs/qssfs/internal/disk"
)

// LocalShelf keeps packs in a directory, each as ab/<digest>, where ab is the
// digest's first byte.
type LocalShelf struct {
	root     disk.Dir
	open     openPacks
	verified verifiedFiles
}

var _ Shelf = (*LocalShelf)(nil)

// OpenLocalShelf returns the shelf in root, and closes root when it is closed.
func OpenLocalShelf(root disk.Dir) *LocalShelf {
	return &LocalShelf{root: root, open: openPacks{packs: map[Digest]*shelvedFile{}}}
}

func shardName(id Digest) string { return hex.EncodeToString(id[:1]) }

// ReadAt implements Shelf. Aligned reads pass by the host's page cache.
func (s *LocalShelf) ReadAt(id Digest, p []byte, off int64) (int, error) {
	pack, err := s.open.acquire(id, s.openFile)
	if err != nil {
		return 0, err
	}
	defer pack.release()
	return pack.file.ReadAt(p, off)
}

func (s *LocalShelf) openFile(id Digest) (disk.File, error) {
	shard, err := s.root.Sub(shardName(id))
	if err != nil {
		return nil, err
	}
	defer shard.Close() //nolint:errcheck // nothing was written through it
	f, _, err := openRegular(shard, id.String(), os.O_RDONLY|disk.Uncached)
	if errors.Is(err, ErrNotRegular) {
		err = pathError(shard, id.String(), err)
	}
	return f, err
}

// List implements Shelf. It passes over whatever ReadAt would not find.
func (s *LocalShelf) List(visit func(id Digest, size int64) error) error {
	return s.walk(func(_ disk.Dir, shard, name string, info disk.Info) error {
		if id, err := ParseDigest(name); err == nil && id.String() == name && shardName(id) == shard {
			return visit(id, info.Size)
		}
		return nil
	})
}

// Remove implements Shelf, durably. Reads that are under way finish.
func (s *LocalShelf) Remove(id Digest) (err error) {
	defer s.open.drop(id)
	defer s.verified.forget(id)
	shard, err := s.root.Sub(shardName(id))
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil {
		return err
	}
	defer closeInto(&err, shard)
	if err := removeIfThere(shard, id.String()); err != nil {
		return err
	}
	return disk.Sync(shard) // also if it was gone: its remover may have died before this
}

// SweepTemporaries removes what crashed writers left. It spares the last hour's
// temporaries, which may be those of another process at work.
func (s *LocalShelf) SweepTemporaries() error { return s.sweep(time.Now().Add(-time.Hour)) }

func (s *LocalShelf) sweep(before time.Time) error {
	return s.walk(func(dir disk.Dir, _, name string, info disk.Info) error {
		if strings.HasPrefix(name, tempPrefix) && info.Changed < before.UnixNano() {
			return removeIfThere(dir, name)
		}
		return nil
	})
}

// A fileVisitor is shown a regular file in dir, the shard of the given name.
type fileVisitor func(dir disk.Dir, shard, name string, info disk.Info) error

func (s *LocalShelf) walk(visit fileVisitor) error {
	names, err := s.root.List()
	if err != nil {
		return err
	}
	for _, name := range names {
		if len(name) != 2 || strings.Trim(name, "0123456789abcdef") != "" {
			continue
		}
		if err := s.walkShard(name, visit); err != nil {
			return err
		}
	}
	return nil
}

func (s *LocalShelf) walkShard(shard string, visit fileVisitor) (err error) {
	dir, err := s.root.Sub(shard)
	if err != nil {
		return err
	}
	defer closeInto(&err, dir)
	names, err := dir.List()
	if err != nil {
		return err
	}
	for _, name := range names {
		info, err := dir.Stat(name)
		if errors.Is(err, fs.ErrNotExist) { // renamed or removed since the listing
			continue
		}
		if err == nil && info.Type == 0 {
			err = visit(dir, shard, name, info)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// Close implements Shelf. No other call may be under way.
func (s *LocalShelf) Close() error {
	s.open.dropAll()
	return s.root.Close()
}

// closeInto is for defer: it closes c, and keeps the first error in *err.
func closeInto(err *error, c io.Closer) {
	if closeErr := c.Close(); *err == nil {
		*err = closeErr
	}
}
