package rig

import (
	"flag"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
)

var prebuilt = flag.String("qssfs", "", "test this `program`, such as one built with -race, instead of building one")

// Binary returns the path of the qssfs program, built once per process.
func Binary(t testing.TB) string {
	t.Helper()
	path, err := build()
	if err != nil {
		t.Fatal(err)
	}
	return path
}

// build puts the program beside the test's own, which "go test" removes.
var build = sync.OnceValues(func() (string, error) {
	if *prebuilt != "" {
		return filepath.Abs(*prebuilt)
	}
	self, err := os.Executable()
	if err != nil {
		return "", err
	}
	gomod, err := exec.Command("go", "env", "GOMOD").Output()
	if err != nil {
		return "", fmt.Errorf("go env: %w", err)
	}
	root, path := filepath.Dir(strings.TrimSpace(string(gomod))), filepath.Join(filepath.Dir(self), "qssfs")
	cmd := exec.Command("go", "build", "-buildvcs=false", "-o", path, "./cmd/qssfs")
	cmd.Dir = root
	if out, err := cmd.CombinedOutput(); err != nil {
		return "", fmt.Errorf("go build: %w\n%s", err, out)
	}
	return path, dependOnSources(root)
})

// dependOnSources keeps "go test" from reusing a result after the program has
// changed: its cache knows only a test's imports and the files that it looked at.
func dependOnSources(root string) error {
	return fs.WalkDir(os.DirFS(root), ".", func(name string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() && name != "." && strings.HasPrefix(entry.Name(), ".") {
			return fs.SkipDir
		}
		return nil // listing a directory is the look; one that is unreadable holds no sources
	})
}
