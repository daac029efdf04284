package cas

import (
	"errors"
	"fmt"
	"io"
	"os"
	"sync"
	"syscall"

	"github.com/zeebo/blake3"

	"github.com/qssfs/qssfs/internal/disk"
)

// maxLooks bounds the wait for a public name to hold still.
const maxLooks = 32

var errChanged = errors.New("it changed while it was read")

// acceptRival decides whether the file that another writer put under the public
// name will do. That writer flushed it before naming it, so whichever of the two
// renames outlives a crash, the content is there.
func (s *LocalShelf) acceptRival(shard disk.Dir, id Digest, looks int) error {
	var err error
	for range looks {
		switch err = s.look(shard, id); {
		case err == nil:
			return nil
		case errors.Is(err, ErrWrongDigest), errors.Is(err, ErrNotRegular):
			return pathError(shard, id.String(), err)
		}
	}
	return pathError(shard, id.String(), fmt.Errorf("%w after %d looks: %s", syscall.ESTALE, looks, err.Error()))
}

// look examines the public name once. ErrWrongDigest and ErrNotRegular are
// verdicts; any other error means that the file changed or failed under the read.
func (s *LocalShelf) look(shard disk.Dir, id Digest) (err error) {
	name := id.String()
	before, err := shard.Stat(name)
	switch {
	case err != nil:
		return err
	case before.Type != 0:
		return ErrNotRegular
	case s.verified.has(id, before):
		return nil
	}
	f, opened, err := openRegular(shard, name, os.O_RDONLY)
	if err != nil {
		return err
	}
	defer closeInto(&err, f)
	if opened != before {
		return errChanged
	}
	hash := blake3.New()
	n, err := io.Copy(hash, io.NewSectionReader(f, 0, min(before.Size, MaxObjectBytes)))
	if err != nil {
		return err
	}
	switch after, err := shard.Stat(name); {
	case err != nil:
		return err
	case after != before:
		return errChanged
	case n != before.Size || Digest(hash.Sum(nil)) != id:
		return ErrWrongDigest
	}
	s.verified.remember(id, before)
	return nil
}

// openRegular opens a file, unless it turns out to be of another type.
func openRegular(dir disk.Dir, name string, flag int) (disk.File, disk.Info, error) {
	f, err := dir.Open(name, flag)
	if err != nil {
		return nil, disk.Info{}, err
	}
	info, err := f.Stat()
	if err == nil && info.Type != 0 {
		err = ErrNotRegular
	}
	if err != nil {
		return nil, disk.Info{}, errors.Join(err, f.Close())
	}
	return f, info, nil
}

// verifiedFiles remembers the files that hashed to their names. An inode number
// can be reused and a file rewritten, so size and ctime must match too.
type verifiedFiles struct {
	mu    sync.Mutex
	files map[Digest]disk.Info
}

const maxVerifiedFiles = 1024

func (v *verifiedFiles) has(id Digest, info disk.Info) bool {
	v.mu.Lock()
	defer v.mu.Unlock()
	known, ok := v.files[id]
	return ok && known == info
}

func (v *verifiedFiles) remember(id Digest, info disk.Info) {
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.files == nil || len(v.files) >= maxVerifiedFiles {
		v.files = map[Digest]disk.Info{}
	}
	v.files[id] = info
}

func (v *verifiedFiles) forget(id Digest) {
	v.mu.Lock()
	defer v.mu.Unlock()
	delete(v.files, id)
}
