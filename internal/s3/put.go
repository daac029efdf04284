package s3

import (
	"encoding/xml"
	"net/http"
	"net/url"
	"strings"
	"unicode/utf8"

	"github.com/qssfs/qssfs/cas"
	"github.com/qssfs/qssfs/internal/store"
)

const copySource = "X-Amz-Copy-Source"

// putOptions checks the key of a new object, and returns what the request says of it.
func (c *call) putOptions() (store.PutOptions, error) {
	if len(c.key) > maxKey {
		return store.PutOptions{}, errKeyTooLong.with("a key may have %d bytes", maxKey)
	}
	xattrs, err := c.xattrs()
	return store.PutOptions{Xattrs: xattrs, If: c.writeConditions}, err
}

// receive takes the body into the store, and hands it to keep once it is verified. A
// long one is first put to admit, so that it is not sent only to be refused.
func (c *call) receive(admit func(size uint64) error, keep func(*store.Content, cas.ContentHash) error) error {
	p, err := c.payload(maxPayload)
	if err == nil && p.size > step {
		err = admit(p.size)
	}
	if err != nil {
		return err
	}
	content := c.s.store.NewContent()
	sum, err := p.copyTo(content)
	if err == nil {
		err = keep(content, sum)
	}
	_ = content.Close() // by now its bytes are kept or unwanted
	c.set("ETag", quoted(sum.String()))
	return c.durably(err, http.StatusOK, nil)
}

func (c *call) putObject() error {
	opt, err := c.putOptions()
	if err != nil {
		return err
	}
	st := c.s.store
	admit := func(size uint64) error { return st.Admit(c.bucket, c.key, size, opt.If) }
	return c.receive(admit, func(content *store.Content, sum cas.ContentHash) error {
		opt.MD5 = &sum
		_, err := st.Put(c.bucket, c.key, content, opt)
		return err
	})
}

// source opens what a copy is made from, if it meets the request's conditions.
func (c *call) source() (*store.Version, error) {
	escaped, version, _ := strings.Cut(c.header(copySource), "?versionId=")
	if err := checkVersion(version); err != nil {
		return nil, err
	}
	path, err := url.PathUnescape(escaped)
	bucket, key, _ := strings.Cut(strings.TrimPrefix(path, "/"), "/")
	if err != nil || key == "" || !utf8.ValidString(path) {
		return nil, errInvalidArgument.with("x-amz-copy-source must be BUCKET/KEY, in percent-encoded UTF-8")
	}
	v, err := c.open(bucket, key)
	if err != nil {
		return nil, err
	}
	if wanted, err := c.readConditions(copySource+"-", &v.Attr); err != nil || !wanted {
		v.Close()
		return nil, errPrecondition
	}
	return v, nil
}

type copyResult struct {
	XMLName            xml.Name
	ETag, LastModified string
}

func (c *call) copyObject() error {
	opt, err := c.putOptions()
	if err != nil {
		return err
	}
	src, err := c.source()
	if err != nil {
		return err
	}
	defer src.Close()
	switch directive := c.header("X-Amz-Metadata-Directive"); directive {
	case "", "COPY":
		opt.Xattrs = src.Xattrs
	case "REPLACE":
	default:
		return errInvalidArgument.with("x-amz-metadata-directive must be COPY or REPLACE, and is %q", directive)
	}
	attr, err := c.s.store.Copy(src, c.bucket, c.key, opt)
	return c.durably(err, http.StatusOK, copyResult{element("CopyObjectResult"), etag(&attr), xmlTime(attr.Mtime.Time())})
}

// element names a document's root.
func element(name string) xml.Name {
	return xml.Name{Space: "http://s3.amazonaws.com/doc/2006-03-01/", Local: name}
}
