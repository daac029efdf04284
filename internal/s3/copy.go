package s3

import (
	"encoding/xml"
	"fmt"
	"net/http"
	"net/url"
	"strings"

	"github.com/qssfs/qssfs/internal/store"
)

const copySource = "X-Amz-Copy-Source"

// source opens what a copy is made from, if it meets the request's conditions.
func (c *call) source() (*store.Version, error) {
	escaped, version, _ := strings.Cut(c.header(copySource), "?versionId=")
	if err := checkVersion(version); err != nil {
		return nil, err
	}
	path, err := url.PathUnescape(escaped)
	bucket, key, _ := strings.Cut(strings.TrimPrefix(path, "/"), "/")
	if err != nil || key == "" {
		return nil, errInvalidArgument.with("x-amz-copy-source must be BUCKET/KEY, percent-encoded")
	}
	v, err := c.open(bucket, key)
	if err != nil {
		return nil, err
	}
	if wanted, err := c.conditions(copySource + "-").toRead(&v.Attr); err != nil || !wanted {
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

func (c *call) uploadPartCopy() error {
	number, err := c.number("partNumber", 0)
	if err != nil {
		return err
	}
	src, err := c.source()
	if err != nil {
		return err
	}
	defer src.Close()
	from := byteRange{0, src.Size}
	if header := c.header(copySource + "-Range"); header != "" {
		if from, _ = parseRange(header, src.Size); from.length == 0 || header != fmt.Sprintf("bytes=%d-%d", from.from, from.from+from.length-1) {
			return errInvalidArgument.with("the range must be bytes=FIRST-LAST, within the source's %d bytes", src.Size)
		}
	}
	if from.length > maxPayload {
		return errTooLarge.with("a part may have %d bytes", maxPayload)
	}
	part, err := c.s.store.CopyPart(c.s.ctx, c.upload(), number, src, from.from, from.length)
	return c.durably(err, http.StatusOK, copyResult{element("CopyPartResult"), quoted(part.MD5.String()), xmlTime(part.Mtime.Time())})
}
