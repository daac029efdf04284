package s3

import (
	"bytes"
	"crypto/md5"
	"crypto/sha256"
	"encoding/base64"
	"encoding/hex"
	"errors"
	"hash"
	"io"
	"net/http"
	"net/url"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/qssfs/qssfs/cas"
)

// payload is a request's body, and all that the request claims of it.
type payload struct {
	c      *call
	size   uint64
	body   io.Reader
	chunks *chunks // if that is what body is

	md5        hash.Hash
	contentMD5 []byte
	sha256     hash.Hash  // if it was signed
	claimed    url.Values // checksums by kind; empty for one that comes in the trailer
}

// digests are those of a verified body.
type digests struct {
	md5       cas.ContentHash
	checksums url.Values // that it came with, by kind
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
	var err error
	p.claimed, err = c.claimedChecksums()
	return p, err
}

// copyTo writes the body to w. After an error, what w was given must be dropped: it is
// verified only at the end.
func (p *payload) copyTo(w io.Writer) (sums digests, err error) {
	hashes := append(make([]io.Writer, 0, 3), p.md5)
	if p.sha256 != nil {
		hashes = append(hashes, p.sha256)
	}
	checksums := map[string]hash.Hash{}
	for kind := range p.claimed {
		checksums[kind] = checksumKinds[kind].new()
		hashes = append(hashes, checksums[kind])
	}
	if err := pump(w, p.body, p.size, hashes); err != nil {
		return sums, err
	}
	p.md5.Sum(sums.md5[:0])
	if p.sha256 != nil && !strings.EqualFold(hex.EncodeToString(p.sha256.Sum(nil)), p.c.seal.payload) {
		return sums, errPayloadHash
	}
	if p.contentMD5 != nil && !bytes.Equal(p.contentMD5, sums.md5[:]) {
		return sums, errBadDigest.with("the body does not match its Content-MD5")
	}
	if p.chunks != nil {
		for name, value := range p.chunks.trailer {
			kind := checksumIn(name)
			if !p.claimed.Has(kind) || p.claimed.Get(kind) != "" {
				return sums, errInvalidRequest.with("the trailer %q is not the one that x-amz-trailer announced", name)
			}
			p.claimed.Set(kind, value)
		}
	}
	for kind, h := range checksums {
		if encodeSum(h.Sum(nil)) != p.claimed.Get(kind) {
			return sums, errBadDigest.with("the body does not match its %s", kind)
		}
	}
	sums.checksums = p.claimed
	return sums, nil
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
