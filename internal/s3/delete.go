package s3

import (
	"encoding/xml"
	"net/http"
)

// remove deletes a key. As in S3, it need not be there unless a condition says so.
func (c *call) remove(key string, when conditions) error {
	err := c.s.store.DeleteIf(c.bucket, key, when.toWrite)
	if err != nil && refusalOf(err) == errNoKey {
		return when.toWrite(nil)
	}
	return err
}

func (c *call) deleteObject() error {
	return c.durably(c.remove(c.key, c.conditions("")), http.StatusNoContent, nil)
}

func (c *call) deleteObjects() error {
	var request struct {
		XMLName xml.Name `xml:"Delete"`
		Quiet   bool
		Object  []struct {
			Key, ETag, LastModifiedTime, Size string
			Version                           string `xml:"VersionId"`
		}
	}
	if err := c.readXML(&request); err != nil {
		return err
	}
	if len(request.Object) == 0 || len(request.Object) > maxPage {
		return errMalformedXML.with("one request deletes from 1 to %d keys", maxPage)
	}
	if _, err := c.s.store.StatBucket(c.bucket); err != nil {
		return err
	}
	type deleted struct{ Key string }
	type failure struct{ Key, Code, Message string }
	result := struct {
		XMLName xml.Name
		Deleted []deleted
		Error   []failure
	}{XMLName: element("DeleteResult")}
	for _, o := range request.Object {
		err := checkVersion(o.Version)
		if o.LastModifiedTime != "" || o.Size != "" {
			err = errNotImplemented.with("conditions on the time and the size are not implemented")
		}
		if err == nil {
			err = c.remove(o.Key, conditions{"If-Match": {o.ETag}})
		}
		if err != nil {
			r := c.explain(err, o.Key)
			result.Error = append(result.Error, failure{o.Key, r.code, r.message})
		} else if !request.Quiet {
			result.Deleted = append(result.Deleted, deleted{o.Key})
		}
	}
	return c.durably(nil, http.StatusOK, result)
}
