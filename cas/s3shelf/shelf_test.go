package s3shelf

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/qssfs/qssfs/cas"
	"github.com/qssfs/qssfs/internal/disk"
	"github.com/qssfs/qssfs/internal/outage"
	"github.com/qssfs/qssfs/internal/relay"
	"github.com/qssfs/qssfs/internal/servers"
)

func TestMain(m *testing.M) {
	defer servers.Stop()
	m.Run()
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func tempDir(t *testing.T) disk.Dir {
	dir, err := disk.Open(t.TempDir(), disk.NoFlush)
	check(t, err)
	return dir
}

func open(t *testing.T, cache int64, patience time.Duration) (*Cached, *relay.Relay) {
	bucket := servers.S3(t)
	way := bucket.Relay(t)
	s, err := Open(Options{URL: bucket.URL, Endpoint: "http://" + way.Addr(), OutageTimeout: patience})
	check(t, err)
	c, err := s.WithCache(tempDir(t), cache)
	check(t, err)
	t.Cleanup(func() { check(t, c.Close()) })
	return c, way
}

func content(size int) ([]byte, cas.Digest) {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{byte(size)}).Read(data) // never fails
	return data, cas.DigestOf(data)
}

func readsAs(s cas.Shelf, id cas.Digest, data []byte, off, length int) error {
	p, want := make([]byte, length), data[min(off, len(data)):min(off+length, len(data))]
	n, err := s.ReadAt(id, p, int64(off))
	if !bytes.Equal(p[:n], want) || (n < length) != errors.Is(err, io.EOF) || n == length && err != nil {
		return errors.Join(fmt.Errorf("reading %d at %d gave %d bytes, or wrong ones", length, off, n), err)
	}
	return nil
}

func TestEveryRangeReadsRightAtAnyCacheSize(t *testing.T) {
	for _, cache := range []int64{0, 2 << 20, 64 << 20} {
		s, _ := open(t, cache, time.Minute)
		for _, size := range []int{100, 2 << 20, 5<<20 + 7} {
			data, id := content(size)
			var rivals errgroup.Group
			for seed := range uint64(3) {
				rivals.Go(func() error {
					rng, err := rand.New(rand.NewPCG(seed, 0)), s.Put(data, id)
					for i := 0; i < 8 && err == nil; i++ {
						err = readsAs(s, id, data, rng.IntN(size+size/8), 1+rng.IntN(1<<rng.IntN(22)))
					}
					return errors.Join(err, readsAs(s, id, data, size, 1), readsAs(s, id, data, size-1, 1))
				})
			}
			check(t, rivals.Wait())
			check(t, errors.Join(s.Remove(id), s.Remove(id)))
			if _, err := s.ReadAt(id, make([]byte, 1), 0); !errors.Is(err, fs.ErrNotExist) {
				t.Fatalf("a removed pack gave %v", err)
			}
		}
		if info, err := s.file.Stat(); err != nil || info.Size > cache {
			t.Errorf("a cache of %d bytes took %d, %v", cache, info.Size, err)
		}
	}
}

func TestPackCountsOnlyWithItsExactBytes(t *testing.T) {
	s, way := open(t, 0, time.Minute)
	data, id := content(1 << 20)
	if err := s.Put(data[1:], id); err == nil {
		t.Error("published under another's digest")
	}
	dir := tempDir(t)
	check(t, disk.WriteFile(dir, "open", data))
	way.Garble.Store(2)
	check(t, s.Adopt(dir, "open", id))
	check(t, readsAs(s, id, data, 0, len(data)))
	way.Mute.Store(1) // it succeeded, and we do not hear of it
	check(t, s.Adopt(dir, "open", id))
	check(t, readsAs(s, id, data, 0, len(data)))
	if way.Garble.Load()+way.Mute.Load() != 0 {
		t.Error("the faults did not happen")
	}
}

func TestListingCrossesPages(t *testing.T) {
	s, _ := open(t, 0, time.Minute)
	var puts errgroup.Group
	puts.SetLimit(8)
	for i := range pageSize + 3 {
		data := fmt.Appendf(nil, "%4d", i)
		puts.Go(func() error { return s.Put(data, cas.DigestOf(data)) })
	}
	check(t, puts.Wait())
	seen, total := map[cas.Digest]bool{}, int64(0)
	check(t, s.List(func(id cas.Digest, size int64) error { seen[id], total = true, total+size; return nil }))
	if len(seen) != pageSize+3 || total != 4*(pageSize+3) {
		t.Errorf("listed %d packs of %d bytes", len(seen), total)
	}
}

func TestSequentialReadsAreJoinedAndOutliveADamagedCache(t *testing.T) {
	s, way := open(t, 256<<20, time.Minute)
	data, id := content(24 << 20)
	check(t, s.Put(data, id))
	before := way.Trips.Load()
	for off := 0; off < len(data); off += 64 << 10 {
		check(t, readsAs(s, id, data, off, 64<<10))
	}
	if trips := way.Trips.Load() - before; trips > 10 {
		t.Errorf("384 reads took %d requests", trips)
	}
	_, err := s.file.WriteAt([]byte("rot"), 5)
	check(t, errors.Join(err, s.file.Truncate(3<<20)))
	check(t, readsAs(s, id, data, 0, 1<<20))
	check(t, readsAs(s, id, data, 9<<20, 1<<20))

	check(t, s.Origin().Remove(id))
	check(t, readsAs(s, id, data, 1<<20, 10))
	if _, err := s.Origin().ReadAt(id, make([]byte, 1), 1<<20); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("the origin hid a lost pack: %v", err)
	}
}

func TestOutageIsNotTakenForALostPack(t *testing.T) {
	s, way := open(t, 8<<20, 2*time.Second)
	data, id := content(1000)
	check(t, s.Put(data, id))
	way.Down.Store(true)
	if _, err := s.ReadAt(id, make([]byte, 1), 0); !errors.Is(err, outage.ErrUnavailable) || errors.Is(err, fs.ErrNotExist) || errors.Is(err, io.EOF) {
		t.Errorf("in an outage: %v", err)
	}
	way.Down.Store(false)
	check(t, readsAs(s, id, data, 0, 1000))
}

func TestProxysNotFoundIsNotTakenForALostPack(t *testing.T) {
	bucket := servers.S3(t)
	var away atomic.Bool
	service := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: bucket.Addr})
	proxy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if away.Load() {
			http.NotFound(w, r)
		} else {
			service.ServeHTTP(w, r)
		}
	}))
	defer proxy.Close()
	s, err := Open(Options{URL: bucket.URL, Endpoint: proxy.URL, OutageTimeout: time.Second})
	check(t, err)
	away.Store(true)
	_, id := content(1000)
	_, readErr := s.ReadAt(id, make([]byte, 1), 0)
	for _, err := range []error{readErr, s.Remove(id)} {
		if !errors.Is(err, outage.ErrUnavailable) || cas.IsDamage(err) {
			t.Errorf("got %v", err)
		}
	}
	check(t, s.Close())
}

func TestKeysComeFromAFileAndStayOutOfErrors(t *testing.T) {
	bucket := servers.S3(t)
	file := t.TempDir() + "/credentials"
	t.Setenv("AWS_ACCESS_KEY_ID", "")
	t.Setenv("AWS_SECRET_ACCESS_KEY", "")
	t.Setenv("AWS_PROFILE", "")
	t.Setenv("AWS_SHARED_CREDENTIALS_FILE", file)
	const wrongKey = "GKffffffffffffffffffffffff"
	for key, works := range map[string]bool{servers.AccessKey: true, wrongKey: false, "": false} {
		check(t, os.WriteFile(file, []byte("[default]\naws_access_key_id="+key+"\naws_secret_access_key="+servers.SecretKey), 0o600))
		s, err := Open(Options{URL: bucket.URL, Endpoint: "http://" + bucket.Addr, OutageTimeout: time.Minute})
		if (err == nil) != works || err != nil && strings.Contains(err.Error(), wrongKey) {
			t.Errorf("with key %q: %v", key, err)
		}
		if err == nil {
			check(t, s.Close())
		}
	}
}
