package store

import (
	"encoding/binary"
	"errors"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/qssfs/qssfs/cas"
	"github.com/qssfs/qssfs/header"
	"github.com/qssfs/qssfs/internal/codec"
	"github.com/qssfs/qssfs/meta"
)

// resum replaces the checksum that ends a stored value.
func resum(key string, value []byte) []byte {
	body := value[:len(value)-4]
	return binary.LittleEndian.AppendUint32(body, codec.Checksum(codec.Checksum(0, []byte(key)), body))
}

func (r *rig) rewriteRow(key string, change func([]byte) []byte) {
	r.opt.manual = true
	r.open()
	value, err := r.db.Backend().Get(key)
	r.must(err)
	r.must(r.db.Backend().Apply(maps.All(map[string][]byte{key: change(slices.Clone(value))})))
	r.kill()
}

func (r *rig) rewriteFile(name string, change func([]byte) []byte) {
	data, err := os.ReadFile(filepath.Join(r.path, name))
	r.must(err)
	r.must(os.WriteFile(filepath.Join(r.path, name), change(data), 0o600))
}

// outsideDatabase sums each file but Badger's, which opening may rearrange.
func (r *rig) outsideDatabase() map[string]cas.Digest {
	files := map[string]cas.Digest{}
	r.must(filepath.WalkDir(r.path, func(path string, e fs.DirEntry, err error) error {
		if err != nil || e.IsDir() || filepath.Base(filepath.Dir(path)) == dbName {
			return err
		}
		data, err := os.ReadFile(path)
		files[path] = cas.DigestOf(data)
		return err
	}))
	return files
}

func TestLaterFormatIsRefusedAndNeverRepaired(t *testing.T) {
	const stateKey = "_STORE_STATE"
	laterHeader := func(b []byte) []byte { b[4]++; return b }
	laterRecord := func(key string) func([]byte) []byte {
		return func(b []byte) []byte { b[0]++; return resum(key, b) }
	}
	for name, upgrade := range map[string]func(*rig){
		"header file":   func(r *rig) { r.rewriteFile(header.FileName, laterHeader) },
		"header inside": func(r *rig) { r.rewriteRow(header.Key, laterHeader) },
		"mark":          func(r *rig) { r.rewriteFile("journal/mark", laterRecord("")) },
		"state":         func(r *rig) { r.rewriteRow(stateKey, laterRecord(stateKey)) },
		"feature": func(r *rig) {
			r.rewriteRow(stateKey, func(b []byte) []byte { b[len(b)-5]++; return resum(stateKey, b) })
		},
		"record": func(r *rig) { r.rewriteRow(meta.PackTotalsKey, laterRecord(meta.PackTotalsKey)) },
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			r.write("f", random(1, 100<<10))
			r.close()
			upgrade(r)
			before := r.outsideDatabase()
			_, openErr := Open(r.path, r.opt)
			_, checkErr := Check(t.Context(), r.path, r.opt, nil)
			_, repairErr := Repair(t.Context(), r.path, r.opt, nil)
			for _, err := range []error{openErr, checkErr, repairErr} {
				if !errors.Is(err, codec.ErrNewer) || IsDamage(r.path, err) {
					t.Errorf("got %v", err)
				}
			}
			if !maps.Equal(before, r.outsideDatabase()) {
				t.Error("the store was changed")
			}
		})
	}
}
