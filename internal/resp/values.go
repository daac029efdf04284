package resp

import (
	"bytes"
	"cmp"
	"encoding/hex"
	"errors"
	"fmt"
	"strings"
	"syscall"

	"github.com/tidwall/redcon"
	"github.com/zeebo/blake3"

	"github.com/qssfs/qssfs/internal/codec"
	"github.com/qssfs/qssfs/internal/store"
)

func missing(err error) bool { return store.Errno(err) == syscall.ENOENT }

// withValue runs use on a key's file, and names that file in an error.
func (c *client) withValue(key string, use func(*store.Version) error) error {
	name := nameOf(key)
	v, err := c.store.OpenVersion(c.namespace, name)
	if err != nil {
		return err
	}
	defer v.Close()
	if err := use(v); err != nil {
		return fmt.Errorf("file %q: %w", name, err)
	}
	return nil
}

func (c *client) get(r *request) error { return c.sendKey(r.args[0]) }

func (c *client) mget(r *request) error {
	c.out = redcon.AppendArray(c.out, len(r.args))
	for i := 0; i < len(r.args) && c.ending == nil; i++ {
		if err := c.sendKey(r.args[i]); err != nil {
			c.fail(r.name, err)
		}
		if len(c.out) >= replyBatch {
			c.ending = cmp.Or(c.ending, c.flush())
		}
	}
	return nil
}

func (c *client) sendKey(key string) error {
	if err := c.withValue(key, c.sendValue); !missing(err) {
		return err
	}
	return c.null()
}

// sendValue replies with a file. Once part of it has gone out, an error can only be
// told by ending the connection short of the length that was promised.
func (c *client) sendValue(v *store.Version) error {
	start := len(c.out)
	c.out = fmt.Appendf(c.out, "$%d\r\n", v.Size)
	for at := uint64(0); at < v.Size; at += store.MaxView {
		if at > 0 {
			if c.ending = c.flush(); c.ending != nil {
				return nil
			}
		}
		err := v.Read(at, min(v.Size-at, store.MaxView), func(parts [][]byte) error {
			for _, part := range parts {
				c.out = append(c.out, part...)
			}
			return nil
		})
		if err != nil && at == 0 {
			c.out = c.out[:start]
			return err
		} else if err != nil {
			c.ending = err
			c.logFault("get", fmt.Errorf("file %q: %w", c.store.PathOf(v.Ino), err))
			return nil
		}
	}
	c.out = append(c.out, "\r\n"...)
	return nil
}

var errCondition = errors.New("the condition of a SET does not hold")

// set is SET key value [NX|XX] [KEEPTTL].
func (c *client) set(r *request) error {
	key, nx, xx := r.args[0], false, false
	for _, option := range r.args[1:] {
		switch strings.ToLower(option) {
		case "nx":
			nx = true
		case "xx":
			xx = true
		case "keepttl":
		case "ex", "px", "exat", "pxat":
			return reply("ERR keys do not expire here")
		default:
			return errSyntax
		}
	}
	switch {
	case nx && xx:
		return errSyntax
	case len(key) > maxKey:
		return errLongKey
	case c.bucket.ContentKeys:
		return reply("ERR the namespace takes only CSET")
	}
	name := nameOf(key)
	opt := store.PutOptions{If: func(old *store.Attr) error {
		if nx && old != nil || xx && old == nil {
			return errCondition
		}
		return nil
	}}
	if isHashed(name) {
		opt.Xattrs = map[string][]byte{keyXattr: []byte(key)}
	}
	if _, err := c.store.Put(c.namespace, name, r.value, opt); errors.Is(err, errCondition) {
		return c.null()
	} else if err != nil {
		return err
	}
	return c.ok()
}

// cset replaces whatever has the value's name, as that need not be the value: other
// front ends can write there. Where nothing is replaced, it looks.
func (c *client) cset(r *request) error {
	key := hex.EncodeToString(r.digest)
	_, err := c.store.Put(c.namespace, key, r.value, store.PutOptions{})
	if store.Errno(err) == syscall.EPERM {
		hasher := blake3.New()
		if err := c.withValue(key, func(v *store.Version) error { return v.Hash(c.ctx, hasher, 0, v.Size) }); err != nil {
			return err
		}
		if bytes.Equal(hasher.Sum(nil), r.digest) {
			err = nil
		}
	}
	if err != nil {
		return err
	}
	return c.bulk(key)
}

// count replies with how many of the keys do finds.
func (c *client) count(keys []string, do func(name string) error) error {
	var n int64
	for _, key := range keys {
		if err := do(nameOf(key)); err == nil {
			n++
		} else if !missing(err) {
			return err
		}
	}
	return c.number(n)
}

func (c *client) del(r *request) error {
	return c.count(r.args, func(name string) error { return c.store.Delete(c.namespace, name) })
}

func (c *client) exists(r *request) error {
	return c.count(r.args, func(name string) error {
		_, err := c.store.StatObject(c.namespace, name)
		return err
	})
}

func (c *client) attribute(key string, of func(*store.Attr) int64) error {
	attr, err := c.store.StatObject(c.namespace, nameOf(key))
	if missing(err) {
		return c.null()
	} else if err != nil {
		return err
	}
	return c.number(of(&attr))
}

func (c *client) length(r *request) error {
	return c.attribute(r.args[0], func(a *store.Attr) int64 { return int64(a.Size) })
}

func (c *client) keytime(r *request) error {
	return c.attribute(r.args[0], func(a *store.Attr) int64 { return a.Mtime.Sec })
}

func (c *client) check(r *request) error {
	err := c.withValue(r.args[0], func(v *store.Version) error { return v.Verify(c.ctx) })
	switch {
	case err == nil:
		return c.number(1)
	case errors.Is(err, codec.ErrCorrupt):
		c.logFault(r.name, err)
	case !missing(err):
		return err
	}
	return c.number(0)
}
