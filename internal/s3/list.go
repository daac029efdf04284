package s3

import (
	"cmp"
	"encoding/base64"
	"encoding/hex"
	"encoding/xml"
	"net/http"
	"regexp"
	"unicode/utf8"

	"github.com/qssfs/qssfs/internal/store"
)

// listing is what the listings of objects and of uploads share.
type listing struct {
	Prefix         exactText
	Delimiter      *exactText
	EncodingType   string `xml:",omitempty"`
	IsTruncated    bool
	CommonPrefixes []commonPrefix

	query store.KeyQuery
	limit int
	count int
	last  string // key or group
}

type commonPrefix struct{ Prefix exactText }

func (c *call) newListing(limitParam string) (l listing, err error) {
	l.EncodingType = c.query.Get("encoding-type")
	l.query = store.KeyQuery{Prefix: c.query.Get("prefix"), Delimiter: c.query.Get("delimiter")}
	if l.EncodingType != "" && l.EncodingType != "url" {
		return l, errInvalidArgument.with("encoding-type can only be url")
	}
	if !utf8.ValidString(l.query.Delimiter) {
		return l, errInvalidArgument.with("the delimiter must be UTF-8")
	}
	l.Prefix, l.Delimiter = l.encode(l.query.Prefix), l.encodeIfAny(l.query.Delimiter)
	l.limit, err = c.pageSize(limitParam)
	return l, err
}

func (l *listing) encode(key string) exactText {
	if l.EncodingType == "" {
		return exactly(key)
	}
	return exactText{string(appendEscaped(nil, key, true))}
}

// encodeIfAny is encode for an element that is left out when it is empty.
func (l *listing) encodeIfAny(key string) *exactText {
	if key == "" {
		return nil
	}
	return new(l.encode(key))
}

func tokenOf(name string) string { return base64.RawURLEncoding.EncodeToString([]byte(name)) }

// continuation returns the name in the request's token, or otherwise if it has none.
func (c *call) continuation(otherwise string) (string, error) {
	name, err := base64.RawURLEncoding.DecodeString(c.query.Get("continuation-token"))
	if err != nil {
		return "", errInvalidArgument.with("the continuation token is not one of this server's")
	}
	return cmp.Or(string(name), otherwise), nil
}

// add counts a key or lists a group, unless the page is full.
func (l *listing) add(key string, group bool) bool {
	if l.count == l.limit {
		l.IsTruncated = l.limit > 0
		return false
	}
	if l.count, l.last = l.count+1, key; group {
		l.CommonPrefixes = append(l.CommonPrefixes, commonPrefix{l.encode(key)})
	}
	return true
}

type objectListing struct {
	listing
	Name     string
	MaxKeys  int
	Contents []listedObject
}

type listedObject struct {
	Key                exactText
	LastModified, ETag string
	Size               uint64
	StorageClass       string
	Owner              *owner
}

func (c *call) objectsAfter(after string, of *owner) (l objectListing, err error) {
	if l.listing, err = c.newListing("max-keys"); err != nil {
		return l, err
	}
	l.Name, l.MaxKeys, l.query.After = c.bucket, l.limit, after
	err = c.s.store.ListObjects(c.bucket, l.query, func(key string, a *store.Attr) bool {
		added := l.add(key, a == nil)
		if added && a != nil {
			l.Contents = append(l.Contents, listedObject{l.encode(key), xmlTime(a.Mtime.Time()), etag(a), a.Size, "STANDARD", of})
		}
		return added
	})
	if err == nil && l.count == 0 && after == "" && l.limit > 0 {
		err = c.refuseRespelled(l.query.Prefix)
	}
	return l, err
}

// respelledByte is how rclone, by default, sends back a listed byte that is not UTF-8.
var respelledByte = regexp.MustCompile("\u201b[89A-F][0-9A-F]")

// refuseRespelled keeps rclone from taking a directory with such a name for empty, and
// so from syncing without it.
func (c *call) refuseRespelled(prefix string) (refused error) {
	meant := respelledByte.ReplaceAllStringFunc(prefix, func(spelled string) string {
		b, _ := hex.DecodeString(spelled[len(spelled)-2:]) // they are hex digits
		return string(b)
	})
	if meant == prefix {
		return nil
	}
	err := c.s.store.ListObjects(c.bucket, store.KeyQuery{Prefix: meant}, func(string, *store.Attr) bool {
		refused = errInvalidArgument.with("the name %q is not UTF-8; rclone needs --s3-encoding Slash,Dot to read it", meant)
		return false
	})
	return cmp.Or(err, refused)
}

func (c *call) listObjects() error {
	l, err := c.objectsAfter(c.query.Get("marker"), theOwner)
	if err != nil {
		return err
	}
	result := struct {
		XMLName xml.Name
		objectListing
		Marker     exactText
		NextMarker *exactText
	}{XMLName: element("ListBucketResult"), objectListing: l, Marker: l.encode(l.query.After)}
	if l.IsTruncated {
		result.NextMarker = l.encodeIfAny(l.last)
	}
	return c.answerXML(http.StatusOK, result)
}

func (c *call) listObjectsV2() error {
	if c.query.Get("list-type") != "2" {
		return errInvalidArgument.with("list-type can only be 2")
	}
	after, err := c.continuation(c.query.Get("start-after"))
	if err != nil {
		return err
	}
	var of *owner
	if c.query.Get("fetch-owner") == "true" {
		of = theOwner
	}
	l, err := c.objectsAfter(after, of)
	if err != nil {
		return err
	}
	result := struct {
		XMLName xml.Name
		objectListing
		KeyCount                                 int
		StartAfter                               *exactText
		ContinuationToken, NextContinuationToken string `xml:",omitempty"`
	}{element("ListBucketResult"), l, l.count, l.encodeIfAny(c.query.Get("start-after")), c.query.Get("continuation-token"), ""}
	if l.IsTruncated {
		result.NextContinuationToken = tokenOf(l.last)
	}
	return c.answerXML(http.StatusOK, result)
}
