package s3

import (
	"encoding/xml"
	"net/http"
	"strings"
)

func (c *call) listParts() error {
	limit, err := c.pageSize("max-parts")
	if err != nil {
		return err
	}
	after, err := c.number("part-number-marker", 0)
	if err != nil {
		return err
	}
	u := c.upload()
	parts, err := c.s.store.Parts(u, after, limit+1)
	if err != nil {
		return err
	}
	type listedPart struct {
		PartNumber         int64
		LastModified, ETag string
		Size               uint64
		Checksums          []checksumElement
	}
	result := struct {
		XMLName                                          xml.Name
		Bucket, Key, StorageClass                        string
		ID                                               string `xml:"UploadId"`
		Initiator, Owner                                 *owner
		PartNumberMarker, NextPartNumberMarker, MaxParts int
		IsTruncated                                      bool
		Part                                             []listedPart
	}{element("ListPartsResult"), u.Bucket, u.Key, "STANDARD", u.ID, theOwner, theOwner, after, after, limit, limit > 0 && len(parts) > limit, nil}
	for _, p := range parts[:min(len(parts), limit)] {
		result.Part = append(result.Part, listedPart{p.Number, xmlTime(p.Mtime.Time()), quoted(p.MD5.String()), p.Size, checksumElements(checksumsOf(&p))})
		result.NextPartNumberMarker = int(p.Number)
	}
	return c.answerXML(http.StatusOK, result)
}

func (c *call) listUploads() error {
	l, err := c.newListing("max-uploads")
	if err != nil {
		return err
	}
	uploads, err := c.s.store.Uploads(c.bucket)
	if err != nil {
		return err
	}
	type listedUpload struct {
		Key                     exactText
		Initiated, StorageClass string
		ID                      string `xml:"UploadId"`
		Initiator, Owner        *owner
	}
	afterKey, afterID := c.query.Get("key-marker"), c.query.Get("upload-id-marker")
	result := struct {
		XMLName xml.Name
		listing
		Bucket                   string
		KeyMarker, NextKeyMarker exactText
		IDMarker                 string `xml:"UploadIdMarker"`
		NextIDMarker             string `xml:"NextUploadIdMarker"`
		MaxUploads               int
		Upload                   []listedUpload
	}{XMLName: element("ListMultipartUploadsResult"), listing: l, Bucket: c.bucket, KeyMarker: l.encode(afterKey), IDMarker: afterID, MaxUploads: l.limit}
	for _, u := range uploads {
		key, id := u.Key, u.ID
		group, grouped := l.query.Group(key)
		if grouped {
			key, id = group, ""
		}
		passed := key < afterKey || key == afterKey && (afterID == "" || id <= afterID) || grouped && key == result.last
		if passed || !strings.HasPrefix(key, l.query.Prefix) {
			continue
		}
		if !result.add(key, grouped) {
			break
		}
		if result.NextKeyMarker, result.NextIDMarker = l.encode(key), id; !grouped {
			result.Upload = append(result.Upload, listedUpload{l.encode(key), xmlTime(u.Started), "STANDARD", id, theOwner, theOwner})
		}
	}
	return c.answerXML(http.StatusOK, result)
}
