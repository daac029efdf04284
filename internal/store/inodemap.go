package store

import (
	"crypto/rand"
	"encoding/binary"
	"errors"
	"io"
	"os"

	"github.com/qssfs/qssfs/internal/disk"
)

// inodeMapMemory is how many entries of an inodeMap stay in memory.
const inodeMapMemory = 1 << 19

// inodeMap keeps a number for each hard-linked inode that a descent has met. After
// rsync --link-dest that is every file, so all but the first go to a sparse file with
// no name, which the inode's number indexes. Zero stands for none.
type inodeMap struct {
	dir    disk.Dir
	room   int
	memory map[Ino]uint64
	file   disk.File
}

func (s *Store) newInodeMap() *inodeMap {
	return &inodeMap{dir: s.root, room: inodeMapMemory, memory: map[Ino]uint64{}}
}

func (m *inodeMap) get(ino Ino) (uint64, error) {
	if n, ok := m.memory[ino]; ok || m.file == nil {
		return n, nil
	}
	var slot [8]byte
	if _, err := m.file.ReadAt(slot[:], 8*int64(ino)); err != nil && !errors.Is(err, io.EOF) {
		return 0, err
	}
	return binary.LittleEndian.Uint64(slot[:]), nil
}

func (m *inodeMap) set(ino Ino, n uint64) (err error) {
	if _, ok := m.memory[ino]; ok || len(m.memory) < m.room {
		m.memory[ino] = n
		return nil
	}
	if m.file == nil {
		name := "links-" + rand.Text()
		file, err := m.dir.Open(name, os.O_RDWR|os.O_CREATE|os.O_EXCL)
		if err != nil {
			return err
		}
		m.file = file
		if err := m.dir.Remove(name); err != nil {
			return err
		}
	}
	_, err = m.file.WriteAt(binary.LittleEndian.AppendUint64(nil, n), 8*int64(ino))
	return err
}

// meet counts one more name of an inode, and returns how many have been met.
func (m *inodeMap) meet(e named) (uint64, error) {
	if e.Nlink <= 1 {
		return 1, nil
	}
	met, err := m.get(e.ino)
	if err != nil {
		return 0, err
	}
	return met + 1, m.set(e.ino, met+1)
}

func (m *inodeMap) close() {
	if m.file != nil {
		_ = m.file.Close() // nothing in it is wanted
	}
}
