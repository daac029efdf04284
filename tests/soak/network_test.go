package soak_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"

	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/credentials"
	"github.com/redis/go-redis/v9"

	"github.com/qssfs/qssfs/tests/rig"
)

// A keyClient neither retries, which would hide a failure, nor times out.
type keyClient interface {
	put(key string, value []byte) error
	get(key string) (sum string, err error) // absent for a missing key
	remove(key string) error
}

// changeKey reads, deletes or replaces a key.
func (w *writer) changeKey(c keyClient, key string, value func() []byte) error {
	switch rand.N(8) {
	case 0, 1:
		got, err := c.get(key)
		if want := w.files.acknowledged[key]; err == nil && got != want {
			return fmt.Errorf("%w: %s is %q, not %q", errWrong, key, got, want)
		}
		return err
	case 2:
		return w.files.change(state{key: absent}, func() error { return c.remove(key) })
	}
	data := value()
	return w.files.change(state{key: digest(data)}, func() error { return c.put(key, data) })
}

type s3Client struct {
	*minio.Client
	bucket string
}

func (s *soak) s3Writer() *writer {
	w := s.newWriter("objects", 500)
	c := &s3Client{bucket: w.bucket}
	w.resume = func() error { return c.connect(s.servers["S3"]) }
	w.write = func() error {
		n := rand.N(150)
		return w.changeKey(c, fmt.Sprint("p", n%40, "/", n), func() []byte { return content(16 << 20) })
	}
	rig.Must(s.t, w.resume())
	return w
}

// connect also aborts the uploads that a kill cut short.
func (c *s3Client) connect(address string) (err error) {
	c.Client, err = minio.New(address, &minio.Options{
		Creds: credentials.NewStaticV4("soak", secret, ""), Region: "us-east-1", Transport: new(http.Transport), MaxRetries: 1,
	})
	if err != nil {
		return err
	}
	ctx := context.Background()
	for upload := range c.ListIncompleteUploads(ctx, c.bucket, "", true) {
		if err = errors.Join(err, upload.Err); err == nil {
			err = minio.Core{Client: c.Client}.AbortMultipartUpload(ctx, c.bucket, upload.Key, upload.UploadID)
		}
	}
	return err
}

func (c *s3Client) put(key string, value []byte) error {
	_, err := c.PutObject(context.Background(), c.bucket, key, bytes.NewReader(value), int64(len(value)), minio.PutObjectOptions{PartSize: 5 << 20})
	return err
}

func (c *s3Client) get(key string) (string, error) {
	body, _, _, err := minio.Core{Client: c.Client}.GetObject(context.Background(), c.bucket, key, minio.GetObjectOptions{})
	if minio.ToErrorResponse(err).Code == minio.NoSuchKey {
		return absent, nil
	} else if err != nil {
		return "", err
	}
	value, err := io.ReadAll(body)
	return digest(value), errors.Join(err, body.Close())
}

func (c *s3Client) remove(key string) error {
	return c.RemoveObject(context.Background(), c.bucket, key, minio.RemoveObjectOptions{})
}

type respClient struct{ *redis.Client }

func (s *soak) respWriter() *writer {
	w, c := s.newWriter("values", 2000), new(respClient)
	w.resume = func() error { return c.connect(s.servers["RESP"], w.bucket) }
	w.write = func() error {
		return w.changeKey(c, fmt.Sprint("key", rand.N(1000)), func() []byte { return content(256 << 10) })
	}
	rig.Must(s.t, w.resume())
	return w
}

func (c *respClient) connect(address, namespace string) error {
	if c.Client != nil {
		_ = c.Close() // its daemon is gone
	}
	c.Client = redis.NewClient(&redis.Options{
		Addr: address, Password: secret, MaxRetries: -1, DialerRetries: 1, ReadTimeout: -1, WriteTimeout: -1,
		OnConnect: func(ctx context.Context, conn *redis.Conn) error { return conn.Do(ctx, "select", namespace).Err() },
	})
	return c.Ping(context.Background()).Err()
}

func (c *respClient) put(key string, value []byte) error {
	return c.Set(context.Background(), key, value, 0).Err()
}

func (c *respClient) get(key string) (string, error) {
	value, err := c.Get(context.Background(), key).Bytes()
	if errors.Is(err, redis.Nil) {
		return absent, nil
	}
	return digest(value), err
}

func (c *respClient) remove(key string) error { return c.Del(context.Background(), key).Err() }
