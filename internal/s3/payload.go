package s3

import (
	"bytes"
	"crypto/md5"
	"crypto/sha1"
	"crypto/sha256"
	"crypto/sha512"
	"encoding/base64"
	"encoding/hex"
	"errors"
	"hash"
	"hash/crc32"
	"io"
	"net/http"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/minio/crc64nvme"

	"github.com/qssfs/qssfs/cas"
)

const checksumPrefix = "X-Amz-Checksum-"

var checksums = map[string]func() hash.Hash{
	"x-amz-checksum-crc32":     func() hash.Hash { return crc32.NewIEEE() },
	"x-amz-checksum-crc32c":    func() hash.Hash { return crc32.New(crc32.MakeTable(crc32.Castagnoli)) },
	"x-amz-checksum-crc64nvme": func() hash.Hash { return crc64nvme.New() },
	"x-amz-checksum-md5":       md5.New,
	"x-amz-checksum-sha1":      sha1.New,
	"x-amz-checksum-sha256":    sha256.New,
	"x-amz-checksum-sha512":    sha512.New,
}

// payload is a request's body, and all that the request claims of it.
type payload struct {
	c      *call
	size   uint64
	body   io.Reader
	chunks *chunks // if that is what body is

	md5        hash.Hash
	contentMD5 []byte
	sha256     hash.Hash // if it was signed
	checksums  []checksum
}

// checksum is an x-amz-checksum header or trailer.
type checksum struct {
	hash.Hash
	name, claimed string
}

// payload checks the claims' form, and reads nothing yet.
func (c *call) payload(limit uint64) (*payload, error) {
	p := &payload{c: c, body: patientBody{c}, md5: md5.New()}
	length := c.r.ContentLength
	if _, framed := framings[c.seal.payload]; framed {
		p.chunks = newChunks(p.body, c.seal)
		p.body, length = p.chunks, -1
		if n, err := strconv.ParseInt(c.header("X-Amz-Decoded-Content-Length"), 10, 64); err == nil {
			length = n
		}
	} else if len(c.seal.payload) == hex.EncodedLen(sha256.Size) {
		p.sha256 = sha256.New()
	} else if c.seal.payload != unsigned {
		return nil, errNotImplemented.with("x-amz-content-sha256 %q is not implemented", c.seal.payload)
	} else if strings.Contains(c.header("Content-Encoding"), awsChunked) {
		return nil, errInvalidRequest.with("an aws-chunked body needs an x-amz-content-sha256 that starts with STREAMING")
	}
	if p.size = uint64(length); length < 0 {
		return nil, errNoLength
	} else if p.size > limit {
		return nil, errTooLarge.with("the body has %d bytes, and one request may have %d", p.size, limit)
	}
	if claimed := c.r.Header["Content-Md5"]; claimed != nil {
		var err error
		if p.contentMD5, err = base64.StdEncoding.DecodeString(claimed[0]); err != nil || len(p.contentMD5) != md5.Size {
			return nil, errInvalidDigest.with("Content-MD5 is not an MD5 in base64")
		}
	}
	return p, p.findChecksums()
}

func (p *payload) findChecksums() error {
	c := p.c
	add := func(name, claimed string) error {
		name = strings.ToLower(name)
		if checksums[name] == nil {
			return errNotImplemented.with("the checksum %q is not implemented", name)
		}
		p.checksums = append(p.checksums, checksum{checksums[name](), name, claimed})
		return nil
	}
	for name, values := range c.r.Header {
		if kind, ok := strings.CutPrefix(name, checksumPrefix); ok && kind != "Algorithm" && kind != "Type" && kind != "Mode" {
			if err := add(name, values[0]); err != nil {
				return err
			}
		}
	}
	if name := c.header("X-Amz-Trailer"); name != "" {
		return add(name, "")
	}
	return nil
}

// copyTo writes the body to w, and returns its MD5. After an error, what w was given
// must be dropped: it is verified only at the end.
func (p *payload) copyTo(w io.Writer) (sum cas.ContentHash, err error) {
	hashes := append(make([]io.Writer, 0, 3), p.md5)
	if p.sha256 != nil {
		hashes = append(hashes, p.sha256)
	}
	for _, c := range p.checksums {
		hashes = append(hashes, c.Hash)
	}
	if err := pump(w, p.body, p.size, hashes); err != nil {
		return sum, err
	}
	p.md5.Sum(sum[:0])
	if p.sha256 != nil && !strings.EqualFold(hex.EncodeToString(p.sha256.Sum(nil)), p.c.seal.payload) {
		return sum, errPayloadHash
	}
	if p.contentMD5 != nil && !bytes.Equal(p.contentMD5, sum[:]) {
		return sum, errBadDigest.with("the body does not match its Content-MD5")
	}
	for _, c := range p.checksums {
		if c.claimed == "" && p.chunks != nil {
			c.claimed = p.chunks.trailer[c.name]
		}
		if base64.StdEncoding.EncodeToString(c.Sum(nil)) != c.claimed {
			return sum, errBadDigest.with("the body does not match its %s", c.name)
		}
		p.c.set(c.name, c.claimed)
	}
	return sum, nil
}

// patientBody reads a body for as long as it keeps arriving. Its errors are the client's.
type patientBody struct{ c *call }

func (b patientBody) Read(p []byte) (int, error) {
	c := b.c
	_ = http.NewResponseController(c.w).SetReadDeadline(time.Now().Add(c.s.opt.idle)) // the read meets any failure
	n, err := c.r.Body.Read(p)
	switch {
	case err == nil || errors.Is(err, io.EOF):
		return n, err
	case errors.Is(err, os.ErrDeadlineExceeded):
		return n, errTimeout
	}
	return n, errIncompleteBody
}
