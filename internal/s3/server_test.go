package s3

import (
	"bytes"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/minio/minio-go/v7"

	"github.com/qssfs/qssfs/config"
)

func TestNoKeysNoServer(t *testing.T) {
	if _, err := Listen(nil, config.S3{Host: "127.0.0.1", AccessKey: "a"}, Options{}); err == nil || !strings.Contains(err.Error(), "secret_key") {
		t.Fatalf("got %v", err)
	}
}

func withTLS(r *rig) {
	public, private, err := ed25519.GenerateKey(rand.Reader)
	r.must(err)
	template := &x509.Certificate{IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)}, NotAfter: time.Now().Add(time.Hour)}
	cert, err := x509.CreateCertificate(rand.Reader, template, template, public, private)
	r.must(err)
	key, err := x509.MarshalPKCS8PrivateKey(private)
	r.must(err)
	both := append(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: cert}), pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key})...)
	r.s3.TLSCert = filepath.Join(r.t.TempDir(), "both.pem")
	r.s3.TLSKey = r.s3.TLSCert
	r.must(os.WriteFile(r.s3.TLSCert, both, 0o600))
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(both)
	r.client.Transport = &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots}}
}

func TestTLSIsServedWhenGivenACertificate(t *testing.T) {
	r := newRig(t, withTLS)
	data := random(1, 6<<20)
	_, err := r.minio().Client.PutObject(t.Context(), "bkt", "k", bytes.NewReader(data), int64(len(data)),
		minio.PutObjectOptions{PartSize: 5 << 20, Checksum: minio.ChecksumCRC64NVME})
	r.must(err)
	body, _, _, err := r.minio().GetObject(t.Context(), "bkt", "k", minio.GetObjectOptions{})
	r.must(err)
	got, err := io.ReadAll(body)
	if r.must(errors.Join(err, body.Close())); !bytes.Equal(got, data) {
		t.Fatalf("it reads as %d other bytes", len(got))
	}
}

func TestRequestsAreObserved(t *testing.T) {
	seen := make(chan string, 1)
	r := newRig(t, func(r *rig) {
		r.opt.Observe = func(op string, _ time.Duration, failed bool) { seen <- fmt.Sprint(op, " ", failed) }
	})
	for target, want := range map[string]string{"/bkt": "ListObjects false", "/bkt/missing": "GetObject false", "/bkt/a//b": "GetObject true"} {
		r.do("GET", target, nil)
		if got := <-seen; got != want {
			t.Errorf("%s is seen as %s", target, got)
		}
	}
}

func TestConnectionsPastTheLimitWait(t *testing.T) {
	r := newRig(t, func(r *rig) { r.opt.connections = 1 })
	first := r.begin("/bkt/k", 1, nil)
	second := r.begin("/missing/k", 0, nil)
	r.must(second.SetReadDeadline(time.Now().Add(200 * time.Millisecond)))
	if _, err := second.Read(make([]byte, 1)); !errors.Is(err, os.ErrDeadlineExceeded) {
		t.Fatalf("the second connection gives %v", err)
	}
	r.must(errors.Join(first.Close(), second.SetReadDeadline(time.Now().Add(time.Minute))))
	r.requireAnswer(second, "NoSuchBucket")
}
