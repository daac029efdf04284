package s3

import (
	"encoding/xml"
	"errors"
	"math"
	"net/http"
	"strings"
	"syscall"

	"github.com/qssfs/qssfs/internal/store"
)

var errBucketExists = &refusal{http.StatusConflict, "BucketAlreadyOwnedByYou", "the bucket exists already"}

func (c *call) createBucket() error {
	if err := c.readXML(nil); err != nil { // it can only name a region
		return err
	}
	if strings.HasPrefix(c.bucket, "_") {
		return errBucketName.with("names that start with _ are the store's")
	}
	if len(c.bucket) > store.MaxName || unfitForXML(c.bucket) || c.bucket == "." || c.bucket == ".." {
		return errBucketName.with("a bucket's name must be a directory's, with no control character")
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
	names, err := c.s.store.Buckets()
	if err != nil {
		return err
	}
	type bucket struct{ Name, CreationDate string }
	result := struct {
		XMLName           xml.Name
		Owner             *owner
		Buckets           struct{ Bucket []bucket }
		ContinuationToken string `xml:",omitempty"`
	}{XMLName: element("ListAllMyBucketsResult"), Owner: theOwner}
	listed := &result.Buckets.Bucket
	for _, name := range names {
		if name < c.query.Get("continuation-token") || !strings.HasPrefix(name, c.query.Get("prefix")) || unfitForXML(name) {
			continue
		}
		if len(*listed) == max(limit, 1) {
			result.ContinuationToken = name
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
