package s3

import (
	"bytes"
	"crypto/hmac"
	"crypto/sha1"
	"crypto/sha256"
	"encoding/hex"
	"encoding/xml"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"net/url"
	"path/filepath"
	"syscall"
	"testing"
	"time"
	"unicode/utf8"

	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/credentials"
	"github.com/minio/minio-go/v7/pkg/signer"

	"github.com/qssfs/qssfs/config"
	"github.com/qssfs/qssfs/internal/store"
)

const (
	testAccess = "access"
	testSecret = "a secret/+"
	testRegion = "us-east-1"
)

// rig is a server with the bucket "bkt". Its requests are signed by minio-go, which
// shares no code with the server.
type rig struct {
	t      *testing.T
	path   string
	cfg    config.Store
	s3     config.S3
	opt    Options
	store  *store.Store
	server *Server
	client *http.Client
}

func newRig(t *testing.T, adjust ...func(*rig)) *rig {
	t.Helper()
	r := &rig{t: t, path: filepath.Join(t.TempDir(), "store"), cfg: config.Default().Store, s3: *config.DefaultS3()}
	r.cfg.Durability = config.Buffer
	r.s3.Port, r.s3.AccessKey, r.s3.SecretKey = 0, testAccess, testSecret
	r.client = &http.Client{Transport: &http.Transport{DisableCompression: true}}
	for _, a := range adjust {
		a(r)
	}
	r.open()
	t.Cleanup(r.close)
	r.must(r.store.CreateBucket("bkt"))
	return r
}

func (r *rig) must(err error) {
	r.t.Helper()
	if err != nil {
		r.t.Fatal(err)
	}
}

func (r *rig) open() {
	r.t.Helper()
	var err error
	r.store, err = store.Open(r.path, store.Options{Config: r.cfg, Create: true})
	r.must(err)
	r.server, err = Listen(r.store, r.s3, r.opt)
	r.must(err)
}

func (r *rig) close() {
	r.t.Helper()
	r.client.CloseIdleConnections()
	r.must(errors.Join(r.server.Close(), r.store.Close()))
}

func (r *rig) minio() minio.Core {
	r.t.Helper()
	c, err := minio.NewCore(r.server.Addr().String(), &minio.Options{
		Creds: credentials.NewStaticV4(testAccess, testSecret, ""), Transport: r.client.Transport,
		Secure: r.s3.TLSCert != "", TrailingHeaders: true, MaxRetries: 1,
	})
	r.must(err)
	return *c
}

// request returns one that is not signed yet. Headers are names and values in turn.
func (r *rig) request(method, target string, body []byte, headers ...string) *http.Request {
	r.t.Helper()
	req, err := http.NewRequest(method, "http://"+r.server.Addr().String()+target, bytes.NewReader(body))
	r.must(err)
	sum := sha256.Sum256(body)
	req.Header.Set(payloadHeader, hex.EncodeToString(sum[:]))
	for i := 0; i < len(headers); i += 2 {
		req.Header.Set(headers[i], headers[i+1])
	}
	return req
}

// signed presigns by hand for a path that is not UTF-8, which minio-go would sign as another.
func signed(req *http.Request) *http.Request {
	if !utf8.ValidString(req.URL.Path) {
		expires, h := fmt.Sprint(time.Now().Unix()+60), hmac.New(sha1.New, []byte(testSecret))
		fmt.Fprintf(h, "%s\n\n\n%s\n%s", req.Method, expires, req.URL.EscapedPath())
		req.URL.RawQuery = url.Values{"AWSAccessKeyId": {testAccess}, "Expires": {expires}, "Signature": {encodeSum(h.Sum(nil))}}.Encode()
		clear(req.Header)
		return req
	}
	return signer.SignV4(*req, testAccess, testSecret, "", testRegion)
}

type reply struct {
	status int
	code   string // of an error
	header http.Header
	body   []byte
}

func (r *rig) send(req *http.Request) reply {
	r.t.Helper()
	resp, err := r.client.Do(req)
	r.must(err)
	body, err := io.ReadAll(resp.Body)
	r.must(errors.Join(err, resp.Body.Close()))
	var failure struct{ Code string }
	if resp.StatusCode >= 400 && req.Method != http.MethodHead {
		r.must(xml.Unmarshal(body, &failure))
	}
	return reply{resp.StatusCode, failure.Code, resp.Header, body}
}

func (r *rig) do(method, target string, body []byte, headers ...string) reply {
	r.t.Helper()
	return r.send(signed(r.request(method, target, body, headers...)))
}

func (r *rig) ok(method, target string, body []byte, headers ...string) reply {
	r.t.Helper()
	got := r.do(method, target, body, headers...)
	if got.status >= 300 {
		r.t.Fatalf("%s %s: %d %s", method, target, got.status, got.body)
	}
	return got
}

func (r *rig) refused(code, method, target string, body []byte, headers ...string) {
	r.t.Helper()
	if got := r.do(method, target, body, headers...); got.code != code {
		r.t.Errorf("%s %.80s %q gives %d %.300s, not %s", method, target, headers, got.status, got.body, code)
	}
}

func (r *rig) requireContent(target string, want []byte) {
	r.t.Helper()
	if got := r.ok("GET", target, nil).body; !bytes.Equal(got, want) {
		r.t.Fatalf("%s has %d bytes that are not the %d written", target, len(got), len(want))
	}
}

func (r *rig) startUpload(target string, headers ...string) string {
	r.t.Helper()
	var started struct {
		ID string `xml:"UploadId"`
	}
	r.must(xml.Unmarshal(r.ok("POST", target+"?uploads", nil, headers...).body, &started))
	return started.ID
}

// writeFile writes in place to a file of the bucket, as the mount does.
func (r *rig) writeFile(name string, data []byte, at uint64) {
	r.t.Helper()
	dir, err := r.store.Resolve("bkt")
	r.must(err)
	attr, err := r.store.Lookup(dir.Ino, name)
	if err != nil {
		attr, err = r.store.Create(dir.Ino, name, store.NewNode{Mode: syscall.S_IFREG | 0o644})
	}
	r.must(err)
	defer r.store.Forget(attr.Ino, 1)
	h, err := r.store.OpenForWriting(attr.Ino)
	r.must(err)
	r.must(errors.Join(h.Write(data, at), h.Close()))
}

func random(seed byte, n int) []byte {
	data := make([]byte, n)
	_, _ = rand.NewChaCha8([32]byte{seed}).Read(data)
	return data
}
