package s3

import (
	"bufio"
	"bytes"
	"crypto/sha256"
	"encoding/base64"
	"errors"
	"fmt"
	"hash"
	"hash/crc32"
	"io"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/signer"
)

type closingHash struct{ hash.Hash }

func (closingHash) Close() {}

// streamed returns a PUT in one of the framings, and its framed body.
func (r *rig) streamed(framing string, data []byte) (*http.Request, []byte) {
	req := r.request("PUT", "/bkt/k", data)
	req.Body = io.NopCloser(bytes.NewReader(data))
	crc := crc32.NewIEEE()
	crc.Write(data)
	trailer := http.Header{"x-amz-checksum-crc32": {base64.StdEncoding.EncodeToString(crc.Sum(nil))}}
	if framings[framing].trailed {
		req.Trailer = trailer
	}
	if req.Header.Set(payloadHeader, framing); framings[framing].signed {
		req = signer.StreamingSignV4(req, testAccess, testSecret, "", testRegion, int64(len(data)), time.Now().UTC(), closingHash{sha256.New()})
	} else {
		req = signer.SignV4Trailer(*req, testAccess, testSecret, "", testRegion, trailer)
	}
	body, err := io.ReadAll(req.Body)
	r.must(err)
	return req, body
}

func (r *rig) sendBody(req *http.Request, body []byte) reply {
	r.t.Helper()
	req = req.Clone(r.t.Context())
	req.Body, req.GetBody, req.Trailer, req.ContentLength = io.NopCloser(bytes.NewReader(body)), nil, nil, int64(len(body))
	return r.send(req)
}

func TestEveryByteOfAStreamedBodyIsVerified(t *testing.T) {
	r := newRig(t)
	for framing := range framings {
		for _, size := range []int{1, 3 * 64 << 10, 1<<20 + 5} {
			data := random(byte(size), size)
			req, body := r.streamed(framing, data)
			if got := r.sendBody(req, body); got.status != http.StatusOK {
				t.Fatalf("%s of %d bytes: %s", framing, size, got.body)
			}
			r.requireContent("/bkt/k", data)
		}
		old := random(9, 10)
		r.ok("PUT", "/bkt/k", old)
		req, body := r.streamed(framing, []byte("some new content"))
		for i := range len(bytes.TrimRight(body, "\r\n")) {
			flipped := slices.Clone(body)
			flipped[i] ^= 1
			for what, bad := range map[string][]byte{"a flip": flipped, "a cut": body[:i]} {
				if got := r.sendBody(req, bad); got.status/100 != 4 {
					t.Fatalf("%s with %s at %d of %q: %d", framing, what, i, body, got.status)
				}
			}
		}
		r.requireContent("/bkt/k", old)
	}
}

func TestNoChecksumIsPassedOver(t *testing.T) {
	r := newRig(t)
	const body = "3\r\nabc\r\n0\r\nx-amz-checksum-crc32:AAAAAA==\r\n\r\n"
	r.refused("InvalidRequest", "PUT", "/bkt/k", []byte(body), payloadHeader, "STREAMING-UNSIGNED-PAYLOAD-TRAILER", "X-Amz-Decoded-Content-Length", "3")
	for content, want := range map[string]string{"abc": "", "abd": "BadDigest", "": ""} {
		sum := url.QueryEscape(minio.ChecksumSHA256.ChecksumBytes([]byte(content)).Encoded())
		req := r.request("PUT", "/bkt/k?x-amz-checksum-sha256="+sum, []byte("abc"))
		clear(req.Header)
		if got := r.send(signer.PreSignV4(*req, testAccess, testSecret, "", testRegion, 60)); got.code != want {
			t.Errorf("a URL for %q gives %d %s", content, got.status, got.body)
		}
	}
}

func TestSignedChunksCannotChangePlaces(t *testing.T) {
	r := newRig(t)
	req, body := r.streamed("STREAMING-AWS4-HMAC-SHA256-PAYLOAD", random(1, 128<<10))
	n := bytes.IndexByte(body, '\n') + 1 + 64<<10 + 2
	if got := r.sendBody(req, slices.Concat(body[n:2*n], body[:n], body[2*n:])); got.code != "SignatureDoesNotMatch" {
		t.Fatalf("got %d %s", got.status, got.body)
	}
}

func TestABadDigestLeavesTheOldObjectWhole(t *testing.T) {
	r := newRig(t)
	old := random(1, 1000)
	r.ok("PUT", "/bkt/k", old)
	for _, data := range [][]byte{random(2, 100), random(3, 1<<20)} {
		r.refused("BadDigest", "PUT", "/bkt/k", data, "Content-MD5", "1B2M2Y8AsgTpgAmY7PhCfg==")
		r.refused("InvalidDigest", "PUT", "/bkt/k", data, "Content-MD5", "AAAA")
		r.refused("XAmzContentSHA256Mismatch", "PUT", "/bkt/k", data, payloadHeader, emptySHA256)
		r.refused("BadDigest", "PUT", "/bkt/k", data, "X-Amz-Trailer", "x-amz-checksum-crc32")
		r.refused("NotImplemented", "PUT", "/bkt/k", data, checksumPrefix+"Unknown", "AAAA")
		for _, kind := range []minio.ChecksumType{minio.ChecksumCRC32, minio.ChecksumCRC32C, minio.ChecksumCRC64NVME, minio.ChecksumSHA1, minio.ChecksumSHA256} {
			r.refused("BadDigest", "PUT", "/bkt/k", data, kind.Key(), kind.ChecksumBytes(old).Encoded())
			right := kind.ChecksumBytes(data).Encoded()
			if got := r.ok("PUT", "/bkt/other", data, kind.Key(), right).header.Get(kind.Key()); got != right {
				t.Errorf("%s comes back as %q", kind, got)
			}
		}
	}
	r.refused("XAmzContentSHA256Mismatch", "POST", "/bkt?delete", []byte("<Delete><Object><Key>k</Key></Object></Delete>"), payloadHeader, emptySHA256)
	r.requireContent("/bkt/k", old)
}

// begin sends the head of a PUT that announces size bytes, and the start of its body.
func (r *rig) begin(target string, size int64, start []byte) *net.TCPConn {
	r.t.Helper()
	req := signed(r.request("PUT", target, nil, payloadHeader, unsigned))
	conn, err := net.Dial("tcp", r.server.Addr().String())
	r.must(err)
	r.t.Cleanup(func() { _ = conn.Close() })
	var head strings.Builder
	r.must(errors.Join(req.Header.Write(&head), conn.SetDeadline(time.Now().Add(time.Minute))))
	_, err = fmt.Fprintf(conn, "PUT %s HTTP/1.1\r\nHost: %s\r\nContent-Length: %d\r\n%s\r\n%s", target, req.Host, size, &head, start)
	r.must(err)
	return conn.(*net.TCPConn)
}

func (r *rig) requireAnswer(conn net.Conn, code string) {
	r.t.Helper()
	resp, err := http.ReadResponse(bufio.NewReader(conn), nil)
	r.must(err)
	body, err := io.ReadAll(resp.Body)
	if r.must(errors.Join(err, resp.Body.Close())); !bytes.Contains(body, []byte("<Code>"+code+"<")) {
		r.t.Errorf("got %s, not %s", body, code)
	}
}

func TestAnInterruptedPutLeavesTheOldObjectWhole(t *testing.T) {
	r := newRig(t)
	old := random(1, 1000)
	r.ok("PUT", "/bkt/k", old)
	cut := r.begin("/bkt/k", 4<<20, random(2, 3<<20))
	r.must(cut.CloseWrite())
	r.requireAnswer(cut, "IncompleteBody")
	r.begin("/bkt/k", 4<<20, random(3, 3<<20)) // and the server closes under it
	r.close()
	r.open()
	r.requireContent("/bkt/k", old)
}

func TestAStalledClientIsCutOff(t *testing.T) {
	r := newRig(t, func(r *rig) { r.opt.idle = 300 * time.Millisecond })
	silent, err := net.Dial("tcp", r.server.Addr().String())
	r.must(err)
	r.requireAnswer(r.begin("/bkt/k", 10, []byte("half")), "RequestTimeout")
	r.must(silent.SetDeadline(time.Now().Add(time.Minute)))
	_, err = io.ReadAll(silent)
	r.must(errors.Join(err, silent.Close()))
}

func FuzzChunks(f *testing.F) {
	f.Add([]byte("3\r\nabc\r\n0\r\nx-amz-checksum-crc32:NSRBwg==\r\n\r\n"))
	f.Add([]byte("1;chunk-signature=00\r\na\r\n0;chunk-signature=00\r\nx-amz-trailer-signature:00\r\n"))
	f.Fuzz(func(t *testing.T, body []byte) {
		for name, framing := range framings {
			data, err := io.ReadAll(newChunks(bytes.NewReader(body), seal{signingKey: &signingKey{}, payload: name}))
			if len(data) > len(body) || err == nil && framing.signed || err != nil && refusalOf(err).status >= 500 {
				t.Fatalf("%s gives %d bytes and %v", name, len(data), err)
			}
		}
	})
}
