package s3

import (
	"encoding/hex"
	"encoding/xml"
	"fmt"
	"net/http"
	"strings"

	"github.com/qssfs/qssfs/cas"
	"github.com/qssfs/qssfs/internal/store"
)

func (c *call) upload() store.Upload {
	return store.Upload{Bucket: c.bucket, Key: c.key, ID: c.query.Get("uploadId")}
}

func (c *call) createUpload() error {
	opt, err := c.putOptions()
	if err != nil {
		return err
	}
	u, err := c.s.store.CreateUpload(c.bucket, c.key, opt.Xattrs)
	return c.durably(err, http.StatusOK, struct {
		XMLName     xml.Name
		Bucket, Key string
		ID          string `xml:"UploadId"`
	}{element("InitiateMultipartUploadResult"), u.Bucket, u.Key, u.ID})
}

func (c *call) uploadPart() error {
	number, err := c.number("partNumber", 0)
	if err != nil {
		return err
	}
	st, u := c.s.store, c.upload()
	admit := func(size uint64) error { return st.AdmitPart(u, number, size) }
	return c.receive(admit, func(content *store.Content, sum cas.ContentHash) error {
		_, err := st.PutPart(u, number, content, sum)
		return err
	})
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

func (c *call) completeUpload() error {
	// Here a checksum is the whole object's, and not the document's. Each part's was
	// verified as it came, and their MD5s are compared below.
	for name := range c.r.Header {
		if strings.HasPrefix(name, checksumPrefix) {
			delete(c.r.Header, name)
		}
	}
	var request struct {
		Part []struct {
			PartNumber int
			ETag       string
		}
	}
	if err := c.readXML(&request); err != nil {
		return err
	}
	if len(request.Part) == 0 || len(request.Part) > store.MaxParts {
		return errMalformedXML.with("an upload has from 1 to %d parts", store.MaxParts)
	}
	chosen := make([]store.ChosenPart, len(request.Part))
	for i, part := range request.Part {
		sum, err := hex.DecodeString(strings.Trim(part.ETag, "\" \t\r\n"))
		if err != nil || len(sum) != len(cas.ContentHash{}) {
			return fmt.Errorf("part %d: %w", part.PartNumber, store.ErrNoPart)
		}
		chosen[i] = store.ChosenPart{Number: part.PartNumber, MD5: cas.ContentHash(sum)}
	}
	attr, err := c.s.store.CompleteUpload(c.upload(), chosen, c.writeConditions)
	return c.durably(err, http.StatusOK, struct {
		XMLName                     xml.Name
		Location, Bucket, Key, ETag string
	}{element("CompleteMultipartUploadResult"), c.r.URL.EscapedPath(), c.bucket, c.key, etag(&attr)})
}

func (c *call) abortUpload() error {
	return c.durably(c.s.store.AbortUpload(c.upload()), http.StatusNoContent, nil)
}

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
		result.Part = append(result.Part, listedPart{p.Number, xmlTime(p.Mtime.Time()), quoted(p.MD5.String()), p.Size})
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
		Key, Initiated, StorageClass string
		ID                           string `xml:"UploadId"`
		Initiator, Owner             *owner
	}
	afterKey, afterID := c.query.Get("key-marker"), c.query.Get("upload-id-marker")
	result := struct {
		XMLName xml.Name
		listing
		Bucket, KeyMarker, NextKeyMarker string
		IDMarker                         string `xml:"UploadIdMarker"`
		NextIDMarker                     string `xml:"NextUploadIdMarker"`
		MaxUploads                       int
		Upload                           []listedUpload
	}{XMLName: element("ListMultipartUploadsResult"), listing: l, Bucket: c.bucket, KeyMarker: l.encode(afterKey), IDMarker: afterID, MaxUploads: l.limit}
	for _, u := range uploads {
		key, id := u.Key, u.ID
		group, grouped := l.query.Group(key)
		if grouped {
			key, id = group, ""
		}
		passed := key < afterKey || key == afterKey && (afterID == "" || id <= afterID) || grouped && key == result.last
		if passed || !strings.HasPrefix(key, l.query.Prefix) || l.query.Hide != nil && l.query.Hide(key) {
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
