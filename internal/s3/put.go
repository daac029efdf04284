package s3

import (
	"net/http"
	"strings"
	"unicode/utf8"

	"github.com/qssfs/qssfs/internal/store"
)

// putOptions checks the key of a new object, and returns what the request says of it.
func (c *call) putOptions() (store.PutOptions, error) {
	if len(c.key) > maxKey {
		return store.PutOptions{}, errKeyTooLong.with("a key may have %d bytes", maxKey)
	}
	if !utf8.ValidString(c.key) {
		return store.PutOptions{}, errInvalidURI.with("a new key must be UTF-8")
	}
	xattrs, err := c.xattrs()
	return store.PutOptions{Xattrs: xattrs, If: c.conditions("").toWrite}, err
}

// receive takes the body into the store, and hands it to keep once it is verified. A
// long one is first put to admit, so that it is not sent only to be refused.
func (c *call) receive(admit func(size uint64) error, keep func(*store.Content, digests) error) error {
	p, err := c.payload(maxPayload)
	if err == nil && p.size > step {
		err = admit(p.size)
	}
	if err != nil {
		return err
	}
	content := c.s.store.NewContent()
	sums, err := p.copyTo(content)
	if err == nil {
		err = keep(content, sums)
	}
	_ = content.Close() // by now its bytes are kept or unwanted
	c.set("ETag", quoted(sums.md5.String()))
	for kind := range sums.checksums {
		c.set(checksumPrefix+strings.ToLower(kind), sums.checksums.Get(kind))
	}
	return c.durably(err, http.StatusOK, nil)
}

func (c *call) putObject() error {
	opt, err := c.putOptions()
	if err != nil {
		return err
	}
	st := c.s.store
	admit := func(size uint64) error { return st.Admit(c.bucket, c.key, size, opt.If) }
	return c.receive(admit, func(content *store.Content, sums digests) error {
		opt.MD5 = &sums.md5
		_, err := st.Put(c.bucket, c.key, content, opt)
		return err
	})
}
