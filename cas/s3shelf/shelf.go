// Package s3shelf keeps packs on S3-compatible storage, and caches what it reads
// of them on the local disk.
package s3shelf

import (
	"bytes"
	"cmp"
	"context"
	"crypto/md5"
	"crypto/tls"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"net/http"
	"net/url"
	"os"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/credentials"

	"github.com/qssfs/qssfs/cas"
	"github.com/qssfs/qssfs/internal/disk"
	"github.com/qssfs/qssfs/internal/outage"
)

// Options say where the packs are.
type Options struct {
	URL           string // s3://bucket/prefix
	Endpoint      string // empty for Amazon's
	Region        string
	OutageTimeout time.Duration
	Log           *slog.Logger
}

// Shelf is a cas.Shelf whose every call goes to the service.
type Shelf struct {
	core         *minio.Core
	transport    *http.Transport
	bucket       string
	root, prefix string            // of the store's keys, and of its packs'
	claim        *claim            // nil if something else keeps other writers out
	hide         *strings.Replacer // services quote the access key in errors
	service      outage.Service
	ctx          context.Context // ends at Close
	cancel       context.CancelFunc
}

var _ cas.Shelf = (*Shelf)(nil)

// Open makes sure that the bucket can be listed. Keys come from the AWS variables
// or the shared credentials file.
func Open(opt Options) (*Shelf, error) {
	where, err := url.Parse(opt.URL)
	endpoint, endpointErr := url.Parse(cmp.Or(opt.Endpoint, "https://s3.amazonaws.com"))
	if err != nil || endpointErr != nil {
		return nil, errors.New("store.packs holds a malformed URL")
	}
	creds := credentials.NewChainCredentials([]credentials.Provider{&credentials.EnvAWS{}, &credentials.FileAWSCredentials{}})
	keys, err := creds.GetWithContext(nil)
	if err != nil || keys.AccessKeyID == "" || keys.SecretAccessKey == "" {
		return nil, fmt.Errorf("no keys for %s; set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or write ~/.aws/credentials", opt.URL)
	}
	root := strings.TrimLeft(path.Join("/", where.Path)+"/", "/")
	s := &Shelf{
		bucket: where.Host, root: root, prefix: root + "packs/",
		hide: strings.NewReplacer(keys.AccessKeyID, "(key)", keys.SecretAccessKey, "(secret)", cmp.Or(keys.SessionToken, keys.SecretAccessKey), "(token)"),
	}
	s.service = outage.Service{Name: opt.URL, Timeout: opt.OutageTimeout, Transient: transient, Log: cmp.Or(opt.Log, slog.New(slog.DiscardHandler))}
	secure := endpoint.Scheme == "https"
	if s.transport, err = minio.DefaultTransport(secure); err != nil {
		return nil, err
	}
	s.transport.MaxIdleConnsPerHost, s.transport.WriteBufferSize = 64, 64<<10
	s.core, err = minio.NewCore(endpoint.Host, &minio.Options{
		Creds: creds, Secure: secure, Transport: s.transport,
		Region:     cmp.Or(opt.Region, os.Getenv("AWS_REGION"), os.Getenv("AWS_DEFAULT_REGION")),
		MaxRetries: 1, // that is, one try
	})
	if err != nil {
		return nil, fmt.Errorf("%s: %w", opt.URL, err)
	}
	s.ctx, s.cancel = context.WithCancel(context.Background())
	// A wrong address or key is reported at once, and not waited out.
	ctx, cancel := context.WithTimeout(s.ctx, 30*time.Second)
	defer cancel()
	if _, err := s.page(ctx, "", 1); err != nil {
		return nil, errors.Join(fmt.Errorf("cannot list %s at %s: %s", opt.URL, endpoint.Host, s.hide.Replace(err.Error())), s.Close())
	}
	return s, nil
}

// Close implements cas.Shelf.
func (s *Shelf) Close() error {
	s.cancel()
	s.transport.CloseIdleConnections()
	return nil
}

// failure is an error from the service or the network, with no keys in its text.
type failure struct {
	text     string
	response minio.ErrorResponse
}

func (f *failure) Error() string { return f.text }

func (f *failure) Is(target error) bool {
	return target == fs.ErrNotExist && f.response.Code == minio.NoSuchKey && !f.misrouted()
}

// misrouted reports a 404 with no S3 error in it, as a proxy gives while the service
// is away. The library calls that NoSuchKey too.
func (f *failure) misrouted() bool {
	return f.response.StatusCode == http.StatusNotFound && f.response.XMLName.Local == ""
}

// transient picks out what S3 tells clients to retry: faults of the network or the
// server, throttling, and an upload that was slow or spoiled on the way.
func transient(err error) bool {
	f, ok := errors.AsType[*failure](err)
	if !ok {
		return false
	}
	status := f.response.StatusCode
	return status == 0 || f.misrouted() || status >= 500 && status != http.StatusNotImplemented ||
		status == http.StatusRequestTimeout || status == http.StatusConflict || status == http.StatusTooManyRequests ||
		slices.Contains([]string{"RequestTimeout", "BadDigest", "InvalidDigest", "IncompleteBody", "ExpiredToken"}, f.response.Code)
}

func (s *Shelf) do(what string, attempt outage.Attempt) error {
	return s.service.Do(s.ctx, func(ctx context.Context, progress func()) error {
		err := attempt(ctx, progress)
		if _, local := errors.AsType[*fs.PathError](err); err == nil || local {
			return err
		}
		f := &failure{response: minio.ToErrorResponse(err)}
		if f.misrouted() {
			err = errors.New("a 404 that is not from S3")
		}
		f.text = s.hide.Replace(fmt.Sprintf("%s in %s: %v", what, s.service.Name, err))
		if _, untrusted := errors.AsType[*tls.CertificateVerificationError](err); untrusted {
			return errors.New(f.text)
		}
		return f
	})
}

// moving is a stream that reports its progress.
type moving struct {
	io.Reader
	progress func()
}

func (m moving) Read(p []byte) (int, error) {
	defer m.progress()
	return m.Reader.Read(p)
}

// Put implements cas.Shelf.
func (s *Shelf) Put(content []byte, id cas.Digest) error {
	if err := cas.CheckPack(content, id); err != nil {
		return err
	}
	return s.upload(bytes.NewReader(content), int64(len(content)), id)
}

// Adopt implements cas.Shelf.
func (s *Shelf) Adopt(dir disk.Dir, name string, id cas.Digest) (err error) {
	f, err := dir.Open(name, os.O_RDONLY)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, f.Close()) }()
	info, err := f.Stat()
	if err != nil {
		return err
	}
	return s.upload(f, info.Size, id)
}

// upload may be repeated or have rivals: whoever writes this name writes the same bytes.
func (s *Shelf) upload(content io.ReaderAt, size int64, id cas.Digest) error {
	if size > cas.MaxObjectBytes {
		return fmt.Errorf("pack %v: %w", id, cas.ErrTooLarge)
	}
	if err := s.renewClaim(); err != nil {
		return err
	}
	return s.putObject("writing pack "+id.String(), s.prefix+id.String(), content, size)
}

// putObject has the service check the bytes against their MD5 before it keeps them.
func (s *Shelf) putObject(what, key string, content io.ReaderAt, size int64) error {
	sum := md5.New()
	if _, err := io.CopyBuffer(sum, io.NewSectionReader(content, 0, size), make([]byte, min(size+1, 256<<10))); err != nil {
		return err
	}
	return s.do(what, func(ctx context.Context, progress func()) error {
		_, err := s.core.PutObject(ctx, s.bucket, key, moving{io.NewSectionReader(content, 0, size), progress}, size,
			base64.StdEncoding.EncodeToString(sum.Sum(nil)), "", minio.PutObjectOptions{DisableContentSha256: true})
		return err
	})
}

// ReadAt implements cas.Shelf.
func (s *Shelf) ReadAt(id cas.Digest, p []byte, off int64) (n int, err error) {
	err = s.stream(id, off, int64(len(p)), func(data []byte) { n += copy(p[n:], data) })
	if err == nil && n < len(p) {
		err = io.EOF
	}
	return n, err
}

// stream gives take as much of a range as the pack has, in order. A broken
// transfer goes on from where it stopped.
func (s *Shelf) stream(id cas.Digest, off, length int64, take func([]byte)) error {
	end := off + length
	return s.do("reading pack "+id.String(), func(ctx context.Context, progress func()) error {
		if off == end {
			return nil
		}
		var opt minio.GetObjectOptions
		if err := opt.SetRange(off, end-1); err != nil {
			return err
		}
		body, info, header, err := s.core.GetObject(ctx, s.bucket, s.prefix+id.String(), opt)
		if minio.ToErrorResponse(err).StatusCode == http.StatusRequestedRangeNotSatisfiable {
			return nil
		} else if err != nil {
			return err
		}
		defer func() { _ = body.Close() }() // only read
		if got := header.Get("Content-Range"); off > 0 && !strings.HasPrefix(got, fmt.Sprintf("bytes %d-", off)) {
			return minio.ErrorResponse{StatusCode: http.StatusNotImplemented, Message: "the service does not serve ranges"}
		}
		if info.Size >= 0 {
			end = min(end, off+info.Size)
		}
		for buf := make([]byte, min(end-off, 128<<10)); off < end; progress() {
			n, err := io.ReadFull(body, buf[:min(end-off, int64(len(buf)))])
			take(buf[:n])
			if off += int64(n); err != nil {
				return err
			}
		}
		return nil
	})
}

// pageSize is the most keys that S3 returns at once.
const pageSize = 1000

// page lists size objects, or all that are left.
func (s *Shelf) page(ctx context.Context, after string, size int) (objects []minio.ObjectInfo, err error) {
	opt := minio.ListObjectsOptions{Prefix: s.prefix, StartAfter: after, MaxKeys: size, Recursive: true}
	for object := range s.core.ListObjectsIter(ctx, s.bucket, opt) {
		if objects = append(objects, object); object.Err != nil || len(objects) == size {
			return objects, object.Err
		}
	}
	return objects, ctx.Err()
}

// List implements cas.Shelf. It passes over objects that are not named as packs.
func (s *Shelf) List(visit func(cas.Digest, int64) error) error {
	for after := ""; ; {
		var objects []minio.ObjectInfo
		err := s.do("listing packs", func(ctx context.Context, _ func()) (err error) {
			objects, err = s.page(ctx, after, pageSize)
			return err
		})
		if err != nil {
			return err
		}
		for _, object := range objects {
			after = object.Key
			if id, err := cas.ParseDigest(strings.TrimPrefix(after, s.prefix)); err == nil && after == s.prefix+id.String() {
				if err := visit(id, object.Size); err != nil {
					return err
				}
			}
		}
		if len(objects) < pageSize {
			return nil
		}
	}
}

// Remove implements cas.Shelf.
func (s *Shelf) Remove(id cas.Digest) error {
	if err := s.renewClaim(); err != nil {
		return err
	}
	err := s.do("removing pack "+id.String(), func(ctx context.Context, _ func()) error {
		return s.core.RemoveObject(ctx, s.bucket, s.prefix+id.String(), minio.RemoveObjectOptions{})
	})
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}
