package s3

import (
	"cmp"
	"encoding/hex"
	"encoding/xml"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strconv"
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
	// minio-go gives its conditions only here, where S3 takes them on completion.
	xattrs := map[string][]byte{}
	if when := c.conditions(""); when != nil {
		xattrs[store.ConditionsXattr] = []byte(url.Values(when).Encode())
		if err := c.s.store.Admit(c.bucket, c.key, 0, when.toWrite); err != nil {
			return err
		}
	}
	maps.Copy(xattrs, opt.Xattrs)
	u, err := c.s.store.CreateUpload(c.bucket, c.key, xattrs)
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
	return c.receive(admit, func(content *store.Content, sums digests) error {
		_, err := st.PutPart(u, number, content, sums.md5, sums.checksums.Encode())
		return err
	})
}

// namedPart is a part as a completion names it.
type namedPart struct {
	PartNumber int
	ETag       string
	Checksums  []checksumElement `xml:",any"`
}

func (c *call) completeUpload() error {
	// Here the checksums in headers are the object's, and not the document's.
	whole, err := c.claimedChecksums()
	if err != nil {
		return err
	}
	maps.DeleteFunc(c.r.Header, func(name string, _ []string) bool { return checksumIn(name) != "" })
	var request struct{ Part []namedPart }
	if err := c.readXML(&request); err != nil {
		return err
	}
	if len(request.Part) == 0 || len(request.Part) > store.MaxParts {
		return errMalformedXML.with("an upload has from 1 to %d parts", store.MaxParts)
	}
	attr, err := c.complete(request.Part, whole)
	if err != nil { // A client that missed the answer asks again.
		if made, found := c.s.store.Completed(c.upload(), chosenParts(request.Part)); found {
			attr, err = made, nil
		}
	}
	return c.durably(err, http.StatusOK, struct {
		XMLName                     xml.Name
		Location, Bucket, Key, ETag string
	}{element("CompleteMultipartUploadResult"), c.r.URL.EscapedPath(), c.bucket, c.key, etag(&attr)})
}

func (c *call) complete(named []namedPart, whole url.Values) (store.Attr, error) {
	if err := c.verifyParts(named, whole); err != nil {
		return store.Attr{}, err
	}
	kept, err := c.s.store.UploadConditions(c.upload())
	if err != nil {
		return store.Attr{}, err
	}
	first, _ := url.ParseQuery(string(kept)) // createUpload encoded them
	return c.s.store.CompleteUpload(c.upload(), chosenParts(named), func(old *store.Attr) error {
		return cmp.Or(conditions(first).toWrite(old), c.conditions("").toWrite(old))
	})
}

func chosenParts(named []namedPart) (chosen []store.ChosenPart) {
	for _, n := range named {
		chosen = append(chosen, store.ChosenPart{Number: n.PartNumber, MD5: n.md5()})
	}
	return chosen
}

// md5 returns zeros, which no part has, for a malformed ETag.
func (n *namedPart) md5() (sum cas.ContentHash) {
	if raw, err := hex.DecodeString(strings.Trim(n.ETag, "\" \t\r\n")); err == nil && len(raw) == len(sum) {
		return cas.ContentHash(raw)
	}
	return sum
}

// verifyParts verifies all that a completion claims of the parts and of their whole. One
// that is replaced afterwards has another MD5, and the store refuses it.
func (c *call) verifyParts(named []namedPart, whole url.Values) error {
	stored, err := c.s.store.Parts(c.upload(), 0, store.MaxParts)
	if err != nil {
		return err
	}
	var parts []*store.Part
	var size uint64
	for _, n := range named {
		i, found := slices.BinarySearchFunc(stored, int64(n.PartNumber), func(p store.Part, number int64) int { return cmp.Compare(p.Number, number) })
		if !found {
			return fmt.Errorf("part %d: %w", n.PartNumber, store.ErrNoPart)
		}
		p := &stored[i]
		if err := n.verify(p); err != nil {
			return err
		}
		parts, size = append(parts, p), size+p.Size
	}
	if claimed := c.header("X-Amz-Mp-Object-Size"); claimed != "" && claimed != strconv.FormatUint(size, 10) {
		return errInvalidRequest.with("the parts have %d bytes, and x-amz-mp-object-size is %q", size, claimed)
	}
	for kind := range whole {
		if err := verifyWhole(parts, kind, c.header("X-Amz-Checksum-Type"), whole.Get(kind)); err != nil {
			return err
		}
	}
	return nil
}

func (n *namedPart) verify(p *store.Part) error {
	if n.md5() != p.MD5 {
		return fmt.Errorf("part %d: %w", p.Number, store.ErrNoPart)
	}
	for _, claimed := range n.Checksums {
		kind, ok := strings.CutPrefix(claimed.XMLName.Local, "Checksum")
		if !ok || claimed.Value == "" {
			continue
		}
		if sum, err := partChecksum(p, kind); err != nil {
			return err
		} else if encodeSum(sum) != claimed.Value {
			return namedErrors[store.ErrNoPart].with("part %d has another %s", p.Number, kind)
		}
	}
	return nil
}

func (c *call) abortUpload() error {
	return c.durably(c.s.store.AbortUpload(c.upload()), http.StatusNoContent, nil)
}
