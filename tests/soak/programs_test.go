package soak_test

import (
	"bytes"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/qssfs/qssfs/internal/need"
	"github.com/qssfs/qssfs/tests/rig"
)

// rsyncWriter keeps a few generations, each linked to the one before.
func (s *soak) rsyncWriter() *writer {
	const kept = 4
	w, from, rsync := s.newWriter("rsync", 10), s.newSource(), need.Program(s.t, "rsync")
	oldest, next := 0, 0
	w.write = func() error {
		for ; oldest <= next-kept; oldest++ {
			if err := w.remove(fmt.Sprint(oldest)); err != nil {
				return err
			}
		}
		if err := from.age(); err != nil {
			return err
		}
		next++
		generation, copies := fmt.Sprint(next), state{}
		for name, sum := range from.files {
			copies[generation+"/"+name] = sum
		}
		return w.files.change(copies, func() error {
			return run(exec.Command(rsync, "-a", fmt.Sprint("--link-dest=../", next-1), from.dir+"/", s.Path(w.bucket, generation)))
		})
	}
	return w
}

// remove deletes a file or a tree, if it is there.
func (w *writer) remove(top string) error {
	gone := state{}
	for name := range w.files.acknowledged {
		if name == top || strings.HasPrefix(name, top+"/") {
			gone[name] = absent
		}
	}
	return w.files.change(gone, func() error { return os.RemoveAll(filepath.Join(w.dir(), top)) })
}

// tarWriter streams archives into files. A kill may leave the start of one.
func (s *soak) tarWriter() *writer {
	w, from, tar := s.newWriter("tar", 10), s.newSource(), need.Program(s.t, "tar")
	var name string
	var stream []byte
	w.write = func() (err error) {
		name = fmt.Sprint(rand.N(4), ".tar")
		if err := errors.Join(w.remove(name), from.age()); err != nil {
			return err
		}
		if stream, err = exec.Command(tar, "-cC", from.dir, ".").Output(); err != nil {
			return err
		}
		return w.files.change(state{name: digest(stream)}, func() error {
			f, err := os.Create(s.Path(w.bucket, name))
			if err != nil {
				return err
			}
			records := make([]byte, 10240<<rand.N(6))
			_, err = io.CopyBuffer(struct{ io.Writer }{f}, struct{ io.Reader }{bytes.NewReader(stream)}, records)
			return errors.Join(err, f.Close())
		})
	}
	w.resume = func() error {
		if w.files.unanswered[name] == absent {
			return nil
		}
		left, err := os.ReadFile(s.Path(w.bucket, name))
		if errors.Is(err, fs.ErrNotExist) {
			return nil
		}
		if bytes.HasPrefix(stream, left) {
			w.files.unanswered[name] = digest(left)
		}
		return err
	}
	return w
}

// fsxWriter leaves it to fsx to verify a file while it works. The file must then stay
// as it was left.
func (s *soak) fsxWriter() *writer {
	w, logs := s.newWriter("fsx", 10), s.t.TempDir()
	program, err := filepath.Abs(*fsx)
	rig.Must(s.t, err)
	w.write = func() error {
		name := fmt.Sprint("file", rand.N(4))
		path, changes := s.Path(w.bucket, name), state{name: anything}
		return w.files.change(changes, func() error {
			seed := fmt.Sprint(1 + rand.N(1<<30))
			if err := run(exec.Command(program, "-q", "-N", "500", "-S", seed, "-l", "4194304", "-o", "262144", "-P", logs, path)); err != nil {
				return err
			}
			data, err := os.ReadFile(path)
			if err == nil {
				changes[name] = digest(data)
			}
			return err
		})
	}
	return w
}

// sqliteWriter replaces rows of a database in WAL mode. The model is of the rows.
func (s *soak) sqliteWriter() *writer {
	w, program := s.newWriter("sqlite", 50), need.Program(s.t, "sqlite3")
	sqlite := func(database, script string) ([]string, error) {
		cmd := exec.Command(program, "-bail", "-init", os.DevNull, database)
		cmd.Stdin = strings.NewReader(script)
		out, err := cmd.Output()
		if exit, ok := errors.AsType[*exec.ExitError](err); ok {
			err = fmt.Errorf("sqlite3 %s: %w: %s", database, err, exit.Stderr)
		}
		return strings.Fields(string(out)), err
	}
	live := s.Path(w.bucket, "db")
	_, err := sqlite(live, "PRAGMA journal_mode = WAL; CREATE TABLE t (name TEXT PRIMARY KEY, body BLOB);")
	rig.Must(s.t, err)
	w.write = func() error {
		rows, script := state{}, new(strings.Builder)
		for _, n := range rand.Perm(1000)[:10] {
			body := content(128 << 10)
			rows[fmt.Sprint(n)] = digest(body)
			fmt.Fprintf(script, "REPLACE INTO t VALUES ('%d', x'%x');\n", n, body)
		}
		return w.files.change(rows, func() error {
			_, err := sqlite(live, script.String())
			return err
		})
	}
	w.read = func(dir string) (state, error) {
		database := live
		if dir != w.dir() {
			database = "file:" + dir + "/db?immutable=1" // no program had it open at the snapshot
		}
		lines, err := sqlite(database, "PRAGMA integrity_check; SELECT name, hex(body) FROM t;")
		if err != nil {
			return nil, err
		} else if lines[0] != "ok" {
			return nil, fmt.Errorf("%w: %s fails SQLite's check: %.200s", errWrong, database, strings.Join(lines, " "))
		}
		rows := state{}
		for _, line := range lines[1:] {
			name, text, _ := strings.Cut(line, "|")
			body, err := hex.DecodeString(text)
			if err != nil {
				return nil, err
			}
			rows[name] = digest(body)
		}
		return rows, nil
	}
	return w
}
