package cas

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"

	"github.com/qssfs/qssfs/internal/disk"
)

// The reasons for which a shelf refuses a pack.
var (
	ErrTooLarge    = fmt.Errorf("a pack may hold at most %d bytes", MaxObjectBytes)
	ErrWrongDigest = errors.New("the content does not hash to its name")
	ErrNotRegular  = errors.New("not a regular file")
	ErrSwapped     = errors.New("the directory was replaced while a pack was published in it")
)

// tempPrefix starts the name of a file that is not published yet.
const tempPrefix = ".tmp-"

// CheckPack is the first step of every shelf's Put.
func CheckPack(content []byte, id Digest) error {
	if len(content) > MaxObjectBytes {
		return fmt.Errorf("pack %v: %w", id, ErrTooLarge)
	}
	if DigestOf(content) != id {
		return fmt.Errorf("pack %v: %w", id, ErrWrongDigest)
	}
	return nil
}

// Put implements Shelf. Any number of processes may put one id at once.
func (s *LocalShelf) Put(content []byte, id Digest) error {
	if err := CheckPack(content, id); err != nil {
		return err
	}
	return s.publish(id, func(shard disk.Dir, temp string) (disk.File, error) {
		f, err := shard.Open(temp, os.O_WRONLY|os.O_CREATE|os.O_EXCL|disk.Uncached)
		if err != nil {
			return nil, err
		}
		if _, err = f.WriteAt(content, 0); err == nil {
			err = disk.Sync(f)
		}
		if err != nil {
			return nil, errors.Join(err, f.Close())
		}
		return f, nil
	})
}

// Adopt implements Shelf with a hard link, or with a copy where the packs are on
// a filesystem of their own or on one without links.
func (s *LocalShelf) Adopt(dir disk.Dir, name string, id Digest) error {
	info, err := dir.Stat(name)
	switch {
	case err != nil:
		return err
	case info.Type != 0:
		return pathError(dir, name, ErrNotRegular)
	case info.Size > MaxObjectBytes:
		return pathError(dir, name, ErrTooLarge)
	}
	err = s.publish(id, func(shard disk.Dir, temp string) (disk.File, error) {
		if err := shard.Link(dir, name, temp); err != nil {
			return nil, err
		}
		return shard.Open(temp, os.O_RDONLY)
	})
	if !errors.Is(err, syscall.EXDEV) && !errors.Is(err, syscall.EPERM) && !errors.Is(err, errors.ErrUnsupported) {
		return err
	}
	content, err := disk.ReadFile(dir, name)
	if err != nil {
		return err
	}
	return s.Put(content, id)
}

// A stager makes a flushed file of the right content under the name temp, and
// returns it open.
type stager func(shard disk.Dir, temp string) (disk.File, error)

// publish gives the staged file the public name of id. A crash leaves that name
// as it was or with the right content, and perhaps a temporary.
func (s *LocalShelf) publish(id Digest, stage stager) (err error) {
	defer func() {
		s.open.drop(id) // the name may be a new file's now
		if err != nil {
			s.verified.forget(id)
		}
	}()
	shard, err := disk.MakeSub(s.root, shardName(id))
	if err != nil {
		return err
	}
	defer closeInto(&err, shard)

	f, err := install(shard, id, stage)
	if err != nil {
		return err
	}
	defer closeInto(&err, f) // while it is open, no other file can take its identity
	ours, err := f.Stat()
	if err != nil {
		return err
	}
	if err := disk.Sync(shard); err != nil {
		return err
	}
	if public, err := shard.Stat(id.String()); err != nil || public.Identity != ours.Identity {
		if err := s.acceptRival(shard, id, maxLooks); err != nil {
			return err
		}
	}
	return s.confirmPaths(shard, shardName(id))
}

// install stages a file and renames it over the public name.
func install(shard disk.Dir, id Digest, stage stager) (disk.File, error) {
	temp := tempPrefix + rand.Text()
	f, err := stage(shard, temp)
	if err != nil {
		return nil, errors.Join(err, removeIfThere(shard, temp))
	}
	// A rename onto another link of the same file succeeds and leaves both names.
	if err := errors.Join(shard.Rename(temp, id.String()), removeIfThere(shard, temp)); err != nil {
		return nil, errors.Join(err, f.Close())
	}
	return f, nil
}

// confirmPaths checks that the paths of the root and of a shard still name the
// directories that are open.
func (s *LocalShelf) confirmPaths(shard disk.Dir, name string) (err error) {
	root, err := s.root.Reopen()
	if err != nil {
		return err
	}
	defer closeInto(&err, root)
	if err := confirmPath(s.root, root, "."); err != nil {
		return err
	}
	return confirmPath(shard, root, name)
}

func confirmPath(held, parent disk.Dir, name string) error {
	want, err := held.Stat(".")
	if err != nil {
		return err
	}
	got, err := parent.Stat(name)
	if err == nil && got.Identity != want.Identity {
		return pathError(parent, name, ErrSwapped)
	}
	return err
}

func removeIfThere(dir disk.Dir, name string) error {
	if err := dir.Remove(name); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

func pathError(dir disk.Dir, name string, err error) error {
	return fmt.Errorf("%s: %w", filepath.Join(dir.Path(), name), err)
}
