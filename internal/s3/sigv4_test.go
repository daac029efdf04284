package s3

import (
	"crypto/md5"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/minio/minio-go/v7/pkg/signer"
)

type sample struct {
	op, method, target, body string
	headers                  []string
}

// samples has a request of each operation. They succeed in this order.
func (r *rig) samples() []sample {
	r.ok("PUT", "/bkt/k", []byte("old"))
	done, aborted := "/bkt/u?uploadId="+r.startUpload("/bkt/u"), "/bkt/v?uploadId="+r.startUpload("/bkt/v")
	copied := []string{copySource, "/bkt/k"}
	return []sample{
		{"ListBuckets", "GET", "/", "", nil},
		{"CreateBucket", "PUT", "/new", "", nil},
		{"HeadBucket", "HEAD", "/bkt", "", nil},
		{"GetBucketLocation", "GET", "/bkt?location", "", nil},
		{"DeleteBucket", "DELETE", "/new", "", nil},
		{"ListObjects", "GET", "/bkt?prefix=a%20%2B%2F", "", nil},
		{"ListObjectsV2", "GET", "/bkt/?list-type=2", "", nil},
		{"GetObject", "GET", "/bkt/k", "", nil},
		{"HeadObject", "HEAD", "/bkt/k", "", nil},
		{"PutObject", "PUT", "/bkt/k", "new", nil},
		{"CopyObject", "PUT", "/bkt/copy", "", copied},
		{"CreateMultipartUpload", "POST", "/bkt/w?uploads", "", nil},
		{"UploadPart", "PUT", done + "&partNumber=1", "part", nil},
		{"UploadPartCopy", "PUT", done + "&partNumber=2", "", copied},
		{"ListParts", "GET", done, "", nil},
		{"ListMultipartUploads", "GET", "/bkt?uploads", "", nil},
		{"CompleteMultipartUpload", "POST", done, fmt.Sprintf("<C><Part><PartNumber>1</PartNumber><ETag>%x</ETag></Part></C>", md5.Sum([]byte("part"))), nil},
		{"AbortMultipartUpload", "DELETE", aborted, "", nil},
		{"DeleteObject", "DELETE", "/bkt/copy", "", nil},
		{"DeleteObjects", "POST", "/bkt?delete", "<Delete><Object><Key>k</Key></Object></Delete>", nil},
	}
}

func presigned(req *http.Request) *http.Request {
	req.Header.Del(payloadHeader)
	return signer.PreSignV4(*req, testAccess, testSecret, "", testRegion, 60)
}

var signers = map[string]func(*http.Request) *http.Request{"header": signed, "presigned": presigned}

// forgeries change a request after it was signed.
var forgeries = map[string]func(*http.Request){
	"method": func(req *http.Request) {
		req.Method = map[bool]string{true: "GET", false: "DELETE"}[req.Method == "DELETE"]
	},
	"path":   func(req *http.Request) { req.URL.Path += "x" },
	"query":  func(req *http.Request) { req.URL.RawQuery += "&x-id=x" },
	"host":   func(req *http.Request) { req.Host = "localhost" },
	"header": func(req *http.Request) { req.Header.Set(copySource, "/bkt/other") },
	"time": func(req *http.Request) {
		req.URL.RawQuery = strings.Replace(req.URL.RawQuery, "Expires=60", "Expires=600", 1)
		if stamp := req.Header.Get("X-Amz-Date"); stamp != "" {
			req.Header.Set("X-Amz-Date", stamp[:14]+string(stamp[14]^1)+"Z")
		}
	},
	"no signature": func(req *http.Request) {
		query := req.URL.Query()
		query.Del("X-Amz-Signature")
		req.URL.RawQuery = query.Encode()
		if claim, _, ok := strings.Cut(req.Header.Get("Authorization"), "Signature="); ok {
			req.Header.Set("Authorization", claim+"Signature=")
		}
	},
}

func TestEveryOperationRefusesBadSignatures(t *testing.T) {
	for name, sign := range signers {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			samples := r.samples()
			for _, op := range operations {
				if !slices.ContainsFunc(samples, func(s sample) bool { return s.op == op.name }) {
					t.Errorf("there is no sample of %s", op.name)
				}
			}
			for _, s := range samples {
				fresh := func() *http.Request { return r.request(s.method, s.target, []byte(s.body), s.headers...) }
				bad := map[string]*http.Request{
					"nothing":            fresh(),
					"a wrong secret":     signer.SignV4(*fresh(), testAccess, "wrong", "", testRegion),
					"a wrong key":        signer.SignV4(*fresh(), "wrong", testSecret, "", testRegion),
					"a wrong URL secret": signer.PreSignV4(*fresh(), testAccess, "wrong", "", testRegion, 60),
				}
				for what, forge := range forgeries {
					bad[what] = sign(fresh())
					forge(bad[what])
				}
				for what, req := range bad {
					if got := r.send(req); got.status != http.StatusForbidden {
						t.Errorf("%s with %s: %d %s", s.op, what, got.status, got.body)
					}
				}
				for _, off := range []time.Duration{16 * time.Minute, -16 * time.Minute} {
					if _, err := r.verifyAt(sign(fresh()), time.Now().Add(off)); err != errSkewed && err != errExpired { //nolint:errorlint // they are not wrapped
						t.Errorf("%s that is %v old: %v", s.op, off, err)
					}
				}
				if got := r.send(sign(fresh())); got.status >= 300 {
					t.Errorf("%s with a good signature: %d %s", s.op, got.status, got.body)
				}
			}
		})
	}
}

func (r *rig) verifyAt(req *http.Request, now time.Time) (seal, error) {
	return r.server.keys.verify(req, req.URL.Query(), now)
}

func TestAPresignedURLLastsAsLongAsItSays(t *testing.T) {
	r := newRig(t)
	r.ok("PUT", "/bkt/k", []byte("content"))
	bare := func() http.Request {
		req := r.request("GET", "/bkt/k?response-content-type=a%2Fb", nil)
		clear(req.Header)
		return *req
	}
	for version, req := range map[int]*http.Request{
		2: signer.PreSignV2(bare(), testAccess, testSecret, 3600, false),
		4: signer.PreSignV4(bare(), testAccess, testSecret, "", "elsewhere", 3600),
	} {
		if got := r.send(req); string(got.body) != "content" || got.header.Get("Content-Type") != "a/b" {
			t.Errorf("version %d gives %s, as %s", version, got.body, got.header.Get("Content-Type"))
		}
		for age, want := range map[time.Duration]error{59 * time.Minute: nil, 61 * time.Minute: errExpired} {
			if _, err := r.verifyAt(req, time.Now().Add(age)); err != want { //nolint:errorlint // it is not wrapped
				t.Errorf("version %d after %v: %v", version, age, err)
			}
		}
		for _, what := range []string{"path", "method", "header", "query"} {
			forged := req.Clone(t.Context())
			forgeries[what](forged)
			if got := r.send(forged); got.status != http.StatusForbidden && got.code != errMalformedPresign.code {
				t.Errorf("version %d with another %s: %d", version, what, got.status)
			}
		}
	}
	if got := r.send(signer.PreSignV2(bare(), testAccess, "wrong", 3600, false)); got.code != "SignatureDoesNotMatch" {
		t.Errorf("version 2 with a wrong secret: %d", got.status)
	}
}

func FuzzSignatures(f *testing.F) {
	f.Add(algorithm+" Credential=access/20270102/r/s3/aws4_request, SignedHeaders=host;x-amz-date, Signature=00", "a=b&c")
	f.Add("", "X-Amz-Algorithm="+algorithm+"&X-Amz-Credential=access/20270102/r/s3/aws4_request&X-Amz-Date=20270102T000000Z&X-Amz-Expires=9&X-Amz-SignedHeaders=host;x-amz-date")
	f.Add("", "AWSAccessKeyId=access&Expires=1798848009&Signature=AA&uploadId=1")
	k := keys{access: testAccess, secret: testSecret}
	f.Fuzz(func(t *testing.T, authorization, rawQuery string) {
		query, err := parseQuery(rawQuery)
		if err != nil {
			return
		}
		req := &http.Request{Method: "GET", URL: &url.URL{Path: "/b/k"}, Header: http.Header{
			"Authorization": {authorization}, "X-Amz-Date": {"20270102T000000Z"},
		}}
		if _, err := k.verify(req, query, time.Date(2027, 1, 2, 0, 0, 0, 0, time.UTC)); err == nil || refusalOf(err).status >= 500 {
			t.Fatalf("got %v", err)
		}
	})
}
