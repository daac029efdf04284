package rig

import (
	"flag"
	"testing"
)

var onExt4 = flag.Bool("ext4", false, "run the tests of filesystem semantics on ext4, to show that they expect what it does")

// A Subject is an empty directory in the filesystem under test.
type Subject struct {
	Tree
	Remount func()
}

// NewSubject is for a test that ext4 passes too. It gives a bucket of a new
// mount or, with -ext4, a directory of a new volume.
func NewSubject(t testing.TB, options ...Options) Subject {
	t.Helper()
	if *onExt4 {
		v := NewVolume(t, "ext4", 8<<30)
		return Subject{v.Sub("bucket"), v.Remount}
	}
	m := New(t, options...)
	return Subject{m.Sub("bucket"), m.Remount}
}
