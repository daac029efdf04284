package s3

import (
	"fmt"
	"mime"
	"net/http"
	"slices"
	"strings"

	"github.com/qssfs/qssfs/internal/store"
	"github.com/qssfs/qssfs/meta"
)

// An object's headers are extended attributes of its file, one for each.
const (
	userHeader  = "x-amz-meta-"
	userXattr   = store.ObjectXattrs + "meta."
	defaultType = "application/octet-stream" // which is not stored
	awsChunked  = "aws-chunked"
)

var keptHeaders = []string{"content-type", "content-encoding", "content-language", "content-disposition", "cache-control", "expires"}

// contentFacts are the user metadata in which clients describe the bytes that they
// sent. After a change in place they would have the file taken for unchanged, or corrupt.
var contentFacts = []string{"mtime", "md5chksum", "s3cmd-attrs"}

// xattrs returns the attributes that keep a request's headers.
func (c *call) xattrs() (xattrs map[string][]byte, err error) {
	size := 0
	for header := range c.r.Header {
		name, value := strings.ToLower(header), c.header(header)
		if name == "content-encoding" {
			codings := slices.DeleteFunc(strings.Split(value, ","), func(s string) bool { return strings.TrimSpace(s) == awsChunked })
			value = strings.TrimSpace(strings.Join(codings, ","))
		}
		if rest, ok := strings.CutPrefix(name, userHeader); ok {
			name = userXattr + rest
		} else if slices.Contains(keptHeaders, name) && value != "" && value != defaultType {
			name = store.ObjectXattrs + name
		} else {
			continue
		}
		if size += len(header) + len(value); size > maxMetadata || len(name) > store.MaxXattrName {
			return nil, errMetadata.with("metadata may have %d bytes, and a name %d", maxMetadata, store.MaxXattrName-len(userXattr))
		}
		if xattrs == nil {
			xattrs = map[string][]byte{}
		}
		xattrs[name] = []byte(value)
	}
	return xattrs, nil
}

// open opens an object, without the metadata that is no longer true of it.
func (c *call) open(bucket, key string) (*store.Version, error) {
	v, err := c.s.store.OpenVersion(bucket, key)
	if err == nil && v.Serial > 0 {
		for _, name := range contentFacts {
			delete(v.Xattrs, userXattr+name)
		}
	}
	return v, err
}

// describe gives the answer an object's headers, or those that the query puts in their place.
func (c *call) describe(v *store.Version) {
	c.set("Content-Type", defaultType)
	for name, value := range v.Xattrs {
		if rest, ok := strings.CutPrefix(name, userXattr); ok {
			c.set(userHeader+rest, headerText(string(value))) // net/http drops a name that cannot be one
		} else if name = name[len(store.ObjectXattrs):]; slices.Contains(keptHeaders, name) {
			c.w.Header().Set(name, headerText(string(value)))
		}
	}
	for param := range c.query {
		if name, ok := strings.CutPrefix(param, "response-"); ok {
			c.w.Header().Set(name, headerText(c.query.Get(param)))
		}
	}
	c.set("ETag", etag(&v.Attr))
	c.set("Last-Modified", inRange(v.Mtime.Time()).Format(http.TimeFormat))
	c.set("Accept-Ranges", "bytes")
}

// headerText encodes a value that a header cannot hold, as S3 does.
func headerText(value string) string {
	if strings.ContainsFunc(value, func(r rune) bool { return r < ' ' && r != '\t' || r == 0x7f }) {
		return mime.BEncoding.Encode("UTF-8", value)
	}
	return value
}

// etag returns an object's ETag, in quotes. One with no MD5 gets a form that clients
// pass over: it has a dash, and is not 32 hex digits before it. The time of birth tells
// apart files that had one number in stores that were restored or made anew.
func etag(a *store.Attr) string {
	switch {
	case !a.HasMD5:
		return fmt.Sprintf(`"q%x.%x-%d"`, a.Ino, a.Btime.Nsec, a.Serial)
	case a.Type == meta.Multipart:
		return fmt.Sprintf(`"%s-%d"`, a.MD5, a.Parts)
	}
	return quoted(a.MD5.String())
}

func quoted(s string) string { return `"` + s + `"` }
