package rig

import (
	"bytes"
	"crypto/sha256"
	"io/fs"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
)

// A Tree is a directory whose methods take relative names and fail the test on error.
type Tree struct {
	t   testing.TB
	Dir string
}

// Must fails the test on an error.
func Must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// Scratch is a temporary directory on the host that, unlike t.TempDir, other users can enter.
func Scratch(t testing.TB) Tree {
	t.Helper()
	dir, err := os.MkdirTemp("", "qssfs-test-")
	Must(t, err)
	t.Cleanup(func() { Must(t, os.RemoveAll(dir)) })
	Must(t, os.Chmod(dir, 0o755))
	return Tree{t, dir}
}

// Random returns incompressible bytes that depend only on the seed.
func Random(seed string, size int) []byte {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8(sha256.Sum256([]byte(seed))).Read(data) // never fails
	return data
}

// Path makes a name absolute.
func (d Tree) Path(name ...string) string {
	return filepath.Join(d.Dir, filepath.Join(name...))
}

// Sub makes a directory, with its parents, and returns it.
func (d Tree) Sub(name string) Tree {
	d.t.Helper()
	Must(d.t, os.MkdirAll(d.Path(name), 0o755))
	return Tree{d.t, d.Path(name)}
}

// Write makes or replaces a file, with its parents, and closes it.
func (d Tree) Write(name string, data []byte) {
	d.t.Helper()
	d.Sub(filepath.Dir(name))
	Must(d.t, os.WriteFile(d.Path(name), data, 0o644))
}

// WriteRandom writes and returns Random(name, size).
func (d Tree) WriteRandom(name string, size int) []byte {
	d.t.Helper()
	data := Random(name, size)
	d.Write(name, data)
	return data
}

// Read returns a file's content.
func (d Tree) Read(name string) []byte {
	d.t.Helper()
	data, err := os.ReadFile(d.Path(name))
	Must(d.t, err)
	return data
}

// RequireContent fails the test unless the file holds exactly want.
func (d Tree) RequireContent(name string, want []byte) {
	d.t.Helper()
	RequireBytes(d.t, name, d.Read(name), want)
}

// RequireBytes fails the test unless got is want, and says where they part.
func RequireBytes(t testing.TB, what string, got, want []byte) {
	t.Helper()
	if bytes.Equal(got, want) {
		return
	}
	at := 0
	for at < min(len(got), len(want)) && got[at] == want[at] {
		at++
	}
	t.Fatalf("%s: got %d bytes, want %d; from offset %d got %.16q, want %.16q", what, len(got), len(want), at, got[at:], want[at:])
}

// DiskUsage is the space allocated to everything in the tree.
func (d Tree) DiskUsage() (used int64) {
	d.t.Helper()
	Must(d.t, filepath.Walk(d.Dir, func(_ string, info fs.FileInfo, err error) error {
		if err == nil {
			used += info.Sys().(*syscall.Stat_t).Blocks * 512
		}
		return err
	}))
	return used
}

// Sh runs a bash script in the directory, with args as $1 and on. Any command
// that fails in it fails the test. It returns the standard output, trimmed.
func (d Tree) Sh(script string, args ...string) string {
	d.t.Helper()
	// Bash changes directory, not exec: a Go program cannot collect garbage
	// while its forked child waits for a mount.
	script = `trap 'echo "failed: $BASH_COMMAND" >&2' ERR; cd "$0"` + "\n" + script
	cmd := exec.Command("bash", append([]string{"-Eeuo", "pipefail", "-c", script, d.Dir}, args...)...)
	cmd.Env = append(os.Environ(), "LC_ALL=C")
	var stderr bytes.Buffer
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		d.t.Fatalf("%v\n%s%s", err, out, &stderr)
	}
	return strings.TrimSpace(string(out))
}
