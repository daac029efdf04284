package store

import (
	"syscall"

	"github.com/qssfs/qssfs/internal/pool"
	"github.com/qssfs/qssfs/meta"
)

// smallContent is the most that a Content keeps in memory, to go into the store in
// the same operation as its name.
const smallContent = 512 << 10

// Content is bytes that are to become an object. Nothing shows until they are Put,
// and Close drops them if they never are. It is not safe for concurrent use.
type Content struct {
	s      *Store
	size   uint64
	small  []byte
	writer writer
	temp   *Handle // a file with no name, once small has overflowed
}

// NewContent returns an empty Content, which the caller must close.
func (s *Store) NewContent() *Content { return &Content{s: s, writer: writer{queue: queue{s: s}}} }

// Size returns how much has been written.
func (c *Content) Size() uint64 { return c.size }

// Write implements io.Writer.
func (c *Content) Write(p []byte) (int, error) {
	var err error
	if c.temp == nil && len(c.small)+len(p) > smallContent {
		err = c.overflow()
	}
	if err == nil && c.temp != nil {
		err = c.temp.Write(p, c.size)
	} else if err == nil {
		c.small = pool.Append(c.small, p)
	}
	if err != nil {
		return 0, err
	}
	c.size += uint64(len(p))
	return len(p), nil
}

func (c *Content) overflow() error {
	attr, err := c.s.Create(uploadsIno, "", NewNode{Mode: syscall.S_IFREG})
	if err != nil {
		return err
	}
	c.temp = c.s.OpenCreated(attr.Ino)
	c.s.Forget(attr.Ino, 1)
	return c.temp.Write(c.small, 0)
}

// ready gets the bytes into the store, and returns how one operation gives them to
// an inode. They go in the inode's record if they fit within inlineLimit.
func (c *Content) ready(inlineLimit uint64) (func(*txn, *node) error, error) {
	s := c.s
	if err := s.writable(); err != nil {
		return nil, err
	}
	if c.temp != nil {
		f := c.temp.writing()
		f.mu.Lock()
		defer f.mu.Unlock()
		return func(t *txn, n *node) error {
			var temp meta.Object
			err := meta.Require(t, objectKey(c.temp.ino), &temp)
			n.setTree(temp.Tree.Extents)
			return err
		}, f.finish()
	}
	if err := s.space.claim(len(c.small) + operationBytes); err != nil {
		return nil, err
	}
	s.counters.written.Add(c.size)
	if c.size <= inlineLimit {
		return func(_ *txn, n *node) error {
			n.setInline(append([]byte(nil), c.small...))
			return nil
		}, nil
	}
	c.writer.write(0, c.small)
	c.writer.finish()
	p, err := c.writer.patch()
	return func(t *txn, n *node) error {
		root, err := t.applyPatch(nil, p, c.size)
		n.setTree(root)
		return err
	}, err
}

// Close lets go of the bytes. Any object that was given them keeps them.
func (c *Content) Close() error {
	c.writer.discard()
	pool.Put(c.small)
	c.small = nil
	if c.temp == nil {
		return nil
	}
	f := c.temp.writing()
	f.mu.Lock()
	f.writer.discard()
	f.clean()
	f.mu.Unlock()
	return c.temp.Close()
}
