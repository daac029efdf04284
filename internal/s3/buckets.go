package s3

import (
	"encoding/xml"
	"errors"
	"math"
	"net/http"
	"strings"
	"syscall"
	"unicode/utf8"

	"github.com/qssfs/qssfs/internal/store"
)

var errBucketExists = &refusal{http.StatusConflict, "BucketAlreadyOwnedByYou", "the bucket exists already"}

func (c *call) createBucket() error {
	// A client that puts the bucket in the host name sends its objects here, and must
	// not hear that they were stored. A region is passed over.
	var request struct {
		XMLName          xml.Name `xml:"CreateBucketConfiguration"`
		Location, Bucket *struct{}
		Tags             []struct{} `xml:"Tags>Tag"`
	}
	if err := c.readXML(&request); err != nil {
		r := refusalOf(err)
		return r.with("%v; an object needs the path /BUCKET/KEY", r)
	}
	if request.Location != nil || request.Bucket != nil || request.Tags != nil {
		return errNotImplemented.with("directory buckets and tags are not implemented")
	}
	if strings.HasPrefix(c.bucket, "_") {
		return errBucketName.with("names that start with _ are the store's")
	}
	if len(c.bucket) > store.MaxName || !utf8.ValidString(c.bucket) || strings.ContainsFunc(c.bucket, unfitForXML) || c.bucket == "." || c.bucket == ".." {
		return errBucketName.with("a bucket's name must be a directory's, in UTF-8 with no control character")
	}
	err := c.s.store.CreateBucket(c.bucket)
	if errors.Is(err, syscall.EEXIST) {
		err = errBucketExists
		if _, taken := c.s.store.StatBucket(c.bucket); taken != nil {
			err = &refusal{http.StatusConflict, "BucketAlreadyExists", "the name is that of a file"}
		}
	}
	c.set("Location", c.r.URL.EscapedPath())
	return c.durably(err, http.StatusOK, nil)
}

func (c *call) deleteBucket() error {
	return c.durably(c.s.store.DeleteBucket(c.bucket), http.StatusNoContent, nil)
}

func (c *call) headBucket() error {
	if _, err := c.s.store.StatBucket(c.bucket); err != nil {
		return err
	}
	c.set("x-amz-bucket-region", c.s.region)
	c.answer(http.StatusOK)
	return nil
}

func (c *call) bucketLocation() error {
	if _, err := c.s.store.StatBucket(c.bucket); err != nil {
		return err
	}
	result := struct {
		XMLName xml.Name
		Region  string `xml:",chardata"`
	}{XMLName: element("LocationConstraint")}
	if c.s.region != "us-east-1" { // which S3 gives as nothing
		result.Region = c.s.region
	}
	return c.answerXML(http.StatusOK, result)
}

// owner is the one user that there is.
type owner struct{ ID, DisplayName string }

var theOwner = &owner{"qssfs", "qssfs"}

func (c *call) listBuckets() error {
	limit, err := c.number("max-buckets", math.MaxInt32)
	if err != nil {
		return err
	}
	from, err := c.continuation("")
	if err != nil {
		return err
	}
	names, err := c.s.store.Buckets()
	if err != nil {
		return err
	}
	// There is no encoding to fall back on here, so a name that XML cannot hold shows with U+FFFD.
	type bucket struct{ Name, CreationDate string }
	result := struct {
		XMLName                   xml.Name
		Owner                     *owner
		Buckets                   struct{ Bucket []bucket }
		Prefix, ContinuationToken string `xml:",omitempty"`
	}{XMLName: element("ListAllMyBucketsResult"), Owner: theOwner, Prefix: c.query.Get("prefix")}
	listed := &result.Buckets.Bucket
	for _, name := range names {
		if name < from || !strings.HasPrefix(name, result.Prefix) {
			continue
		}
		if len(*listed) == max(limit, 1) {
			result.ContinuationToken = tokenOf(name)
			break
		}
		if attr, err := c.s.store.StatBucket(name); err == nil {
			*listed = append(*listed, bucket{name, xmlTime(attr.Btime.Time())})
		} else if !errors.Is(err, store.ErrNoBucket) {
			return err
		}
	}
	return c.answerXML(http.StatusOK, result)
}
