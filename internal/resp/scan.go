package resp

import (
	"cmp"
	"math"
	"slices"
	"strconv"
	"syscall"

	"github.com/tidwall/redcon"

	"github.com/qssfs/qssfs/internal/store"
)

// A cursor is a position in the bucket's listing, in decimal. Positions follow the
// order in which keys were made and are never used again, so a cursor is good for ever.

const (
	scanPage = 256
	listEnd  = math.MaxInt64

	errNoMoreData = reply("No more data")
	errBadCursor  = reply("Invalid key format")
)

// entries returns up to a page of the entries at positions in (after, before).
func (c *client) entries(dir store.Ino, after, before uint64) (page []store.DirEntry, err error) {
	err = c.store.List(dir, store.Listing{After: after, Before: before, Limit: scanPage}, func(e store.DirEntry, _ *store.Attr) bool {
		page = append(page, e)
		return true
	})
	return page, cmp.Or(err, c.ctx.Err())
}

// entriesBefore returns some of the last entries before a position, last first, and
// none only if there are none. The metadata reads forwards, so it tries windows that
// double while they are empty and halve while they overflow.
func (c *client) entriesBefore(dir store.Ino, before uint64) ([]store.DirEntry, error) {
	for window := uint64(scanPage - 1); before > 1; {
		window = min(window, before-1)
		page, err := c.entries(dir, before-1-window, before)
		switch {
		case err != nil:
			return nil, err
		case len(page) == 0:
			before, window = before-window, 2*window
		case len(page) == scanPage:
			window /= 2
		default:
			slices.Reverse(page)
			return page, nil
		}
	}
	return nil, nil
}

// scan is SCAN [cursor] and RSCAN [cursor].
func (c *client) scan(r *request) (err error) {
	var cursor uint64
	if len(r.args) > 0 {
		if cursor, err = strconv.ParseUint(r.args[0], 10, 63); err != nil {
			return errBadCursor
		}
	}
	dir, backwards := c.bucket.Root, r.name == "rscan"
	if dir == 0 {
		return errNoMoreData
	}
	if backwards && cursor == 0 {
		attr, err := c.store.Stat(dir)
		if cursor = attr.Serial; err != nil {
			return err
		}
	}
	var items []byte
	var count int
	for count == 0 {
		var page []store.DirEntry
		if backwards {
			page, err = c.entriesBefore(dir, cursor)
		} else {
			page, err = c.entries(dir, cursor, listEnd)
		}
		if err != nil || len(page) == 0 {
			return cmp.Or[error](err, errNoMoreData)
		}
		for _, e := range page {
			key, attr, err := c.keyAt(e)
			if cursor = e.Position; missing(err) {
				continue
			} else if err != nil {
				return err
			}
			items = redcon.AppendBulkString(redcon.AppendArray(items, 3), key)
			items = redcon.AppendInt(redcon.AppendUint(items, attr.Size), attr.Mtime.Sec)
			count++
		}
	}
	c.out = redcon.AppendBulkUint(redcon.AppendArray(c.out, 2), cursor)
	c.out = append(redcon.AppendArray(c.out, count), items...)
	return nil
}

// keyAt returns ENOENT for an entry that is no key, or no longer.
func (c *client) keyAt(e store.DirEntry) (key string, attr store.Attr, err error) {
	// By name, since the key may have been set again, and kept its position.
	if attr, err = c.store.StatObject(c.namespace, e.Name); err != nil || !isHashed(e.Name) {
		return keyOf(e.Name), attr, err
	}
	long, err := c.store.Xattr(attr.Ino, keyXattr)
	if errno := store.Errno(err); errno == syscall.ESTALE {
		return c.keyAt(e) // set again just now
	} else if errno != syscall.EIO && nameOf(string(long)) != e.Name {
		err = syscall.ENOENT // a copy without its attributes
	}
	return string(long), attr, err
}

// eachFile visits the regular files that are directly in a bucket as it starts.
func (c *client) eachFile(dir store.Ino, visit func(name string) error) error {
	attr, err := c.store.Stat(dir)
	for after := uint64(0); err == nil; {
		var page []store.DirEntry
		if page, err = c.entries(dir, after, attr.Serial); len(page) == 0 {
			break
		}
		for i := 0; err == nil && i < len(page); i++ {
			if after = page[i].Position; page[i].Type == syscall.S_IFREG {
				err = visit(page[i].Name)
			}
		}
	}
	return err
}

// size returns how many keys a namespace has. Only one that holds nothing else and has
// rules knows that without a pass.
func (c *client) size(b *store.BucketInfo) (keys uint64, err error) {
	if b.Root == 0 {
		return 0, nil
	}
	if dir, err := c.store.Stat(b.Root); err != nil || b.Counted && dir.Subdirs == 0 {
		return b.Files, err
	}
	err = c.eachFile(b.Root, func(string) error { keys++; return nil })
	return keys, err
}

func (c *client) dbsize(*request) error {
	keys, err := c.size(&c.bucket)
	if err != nil {
		return err
	}
	return c.number(int64(keys))
}

// empty is FLUSH. It deletes the keys, and nothing that RESP does not show.
func (c *client) empty(*request) error {
	err := c.eachFile(c.bucket.Root, func(name string) error {
		if err := c.store.Delete(c.namespace, name); !missing(err) {
			return err
		}
		return nil
	})
	if err != nil {
		return err
	}
	return c.ok()
}
