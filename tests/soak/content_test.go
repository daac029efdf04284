package soak_test

import (
	"errors"
	"fmt"
	"io/fs"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/qssfs/qssfs/tests/rig"
)

// content returns fewer than limit bytes, with each order of magnitude as likely as
// the next. Half of the time they start like something that any writer may have
// written in the last minute, so that blocks are matched as they die and are moved.
func content(limit int) []byte {
	seed := rand.Int64()
	if rand.N(2) == 0 {
		seed = time.Now().Unix() - rand.Int64N(60)
	}
	data := rig.Random(fmt.Sprint(seed), int(math.Pow(float64(limit), rand.Float64()))-1)
	switch seed % 4 {
	case 0, 1:
		for i := range data {
			data[i] = 'a' + data[i]%8
		}
	case 2:
		clear(data[len(data)/4 : len(data)/2])
	}
	return data
}

// A source is a tree on the host that changes from one backup to the next.
type source struct {
	dir   string
	files state
	clock int64 // gives each version of a file an mtime of its own, for rsync to go by
}

func (s *soak) newSource() *source { return &source{dir: s.t.TempDir(), files: state{}, clock: 1e9} }

func (s *source) age() error {
	const names, changes = 400, 60
	for range changes {
		n := rand.N(names)
		if err := s.changeFile(fmt.Sprintf("d%d/e%d/f%d", n%5, n%3, n)); err != nil {
			return err
		}
	}
	return nil
}

func (s *source) changeFile(name string) error {
	path := filepath.Join(s.dir, name)
	data, err := os.ReadFile(path)
	switch {
	case err != nil && !errors.Is(err, fs.ErrNotExist):
		return err
	case err == nil && rand.N(8) == 0:
		delete(s.files, name)
		return os.Remove(path)
	case err == nil && rand.N(2) == 0:
		data = slices.Insert(data, rand.N(len(data)+1), content(4<<10)...)
	default:
		data = content(2 << 20)
	}
	s.files[name] = digest(data)
	s.clock++
	return errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, data, 0o644),
		os.Chtimes(path, time.Time{}, time.Unix(s.clock, 0)))
}
