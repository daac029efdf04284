package tests

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"sync"
	"testing"
	"time"

	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/credentials"
	"github.com/redis/go-redis/v9"
	"golang.org/x/sys/unix"

	"github.com/qssfs/qssfs/internal/need"
	"github.com/qssfs/qssfs/tests/rig"
)

// served is a mount with both servers.
type served struct {
	*rig.Mount
	t *testing.T
}

func newServed(t *testing.T) served {
	return served{rig.New(t, rig.Options{Config: `s3 = {port = 0, access_key = "a", secret_key = "hush"}
		resp = {port = 0, admin_password = "hush"}`}), t}
}

func (m served) address(server string) (address string) {
	for _, said := range servingLine.FindAllStringSubmatch(m.Log(), -1) {
		if said[1] == server {
			address = said[2]
		}
	}
	return address
}

func (m served) redis() *redis.Client {
	c := redis.NewClient(&redis.Options{Addr: m.address("RESP"), Password: "hush", MaxRetries: -1, ReadTimeout: time.Minute})
	m.t.Cleanup(func() { rig.Must(m.t, c.Close()) })
	return c
}

func (m served) rule(bucket, property string, value int) {
	m.t.Helper()
	rig.Must(m.t, m.redis().Do(m.t.Context(), "NSSET", bucket, property, value).Err())
}

func TestRedisCliWorksOnTheFilesOfTheMount(t *testing.T) {
	need.Program(t, "redis-cli")
	m := newServed(t)
	_, port, err := net.SplitHostPort(m.address("RESP"))
	rig.Must(t, err)
	m.WriteRandom("photos/raw", 3<<20)
	said := m.Sh(`port=$1; anyone() { redis-cli -h 127.0.0.1 -p $port "$@"; }; admin() { REDISCLI_AUTH=hush anyone "$@"; }
		test ! -e default/k; admin SET k one; cat default/k; admin -3 SET k second; cat default/k
		admin -x SET a/b <photos/raw; cmp photos/raw default/a%2Fb
		echo -n three >default/k; admin GET k; admin DEL k; test ! -e default/k
		printf 'SET p %s\r\n' 1 2 3 | admin --pipe | tail -1
		anyone GET p | grep -o NOAUTH; admin NSSET photos public 1
		printf 'SELECT photos\nLENGTH raw\nDEL raw\n' | anyone | cut -c1-7`, port)
	if want := "OK\noneOK\nsecondOK\nthree\n1\nerrors: 0, replies: 3\nNOAUTH\nOK\nOK\n3145728\nNOPERM"; said != want {
		t.Errorf("got %q, want %q", said, want)
	}
}

func TestAnsweredSetSurvivesAKill(t *testing.T) {
	m := newServed(t)
	for _, size := range []int{10, 4096, 3 << 20} {
		value := rig.Random("v", size)
		rig.Must(t, m.redis().Set(t.Context(), "k", value, 0).Err())
		m.Kill()
		m.Mount.Mount()
		m.RequireContent("default/k", value)
	}
}

func TestBucketRulesBindTheMount(t *testing.T) {
	for rule, refusal := range map[string]error{"lock": unix.EROFS, "worm": unix.EPERM} {
		t.Run(rule, func(t *testing.T) {
			m := newServed(t)
			want := m.WriteRandom("b/f", 8192)
			f, err := os.OpenFile(m.Path("b/f"), os.O_RDWR, 0)
			rig.Must(t, err)
			defer func() { _ = f.Close() }() // it may repeat the refusal
			mapped, err := unix.Mmap(int(f.Fd()), 0, len(want), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
			rig.Must(t, err)
			defer func() { rig.Must(t, unix.Munmap(mapped)) }()

			m.rule("b", rule, 1)
			_, err = f.WriteAt([]byte("x"), 0)
			_, reopened := os.OpenFile(m.Path("b/f"), os.O_WRONLY, 0)
			for i, err := range []error{
				err, reopened, f.Truncate(0), unix.Fallocate(int(f.Fd()), unix.FALLOC_FL_ZERO_RANGE, 0, 10),
				os.Remove(m.Path("b/f")), os.Rename(m.Path("b/f"), m.Path("b/g")), os.Rename(m.Path("b"), m.Path("c")),
			} {
				if !errors.Is(err, refusal) {
					t.Errorf("change %d: %v", i, err)
				}
			}
			// By a system call: a goroutine that faults on a mount holds up the whole program.
			noise, err := os.Open("/dev/urandom")
			rig.Must(t, err)
			_, err = noise.Read(mapped[:100])
			rig.Must(t, errors.Join(err, noise.Close()))
			if unix.Msync(mapped, unix.MS_SYNC) == nil {
				t.Error("msync succeeds")
			}
			for start := time.Now(); !bytes.Equal(m.Read("b/f"), want) && time.Since(start) < 10*time.Second; {
				time.Sleep(10 * time.Millisecond)
			}
			m.RequireContent("b/f", want)
			if err := os.WriteFile(m.Path("b/new"), want, 0o644); (err == nil) != (rule == "worm") {
				t.Errorf("a new file: %v", err)
			} else if err := os.Truncate(m.Path("b/new"), 0); err == nil {
				t.Error("a new file can be emptied")
			}
		})
	}
	t.Run("max_size", func(t *testing.T) {
		m := newServed(t)
		m.WriteRandom("b/f", 600<<10)
		m.rule("b", "max_size", 1<<20)
		requireSaid(t, atPrompt(t, m.Mount, `cd mnt/b; ! cp f copy 2>&1; rm copy; ! truncate -s 2M f 2>/dev/null
			! head -c 2M /dev/zero >>f 2>/dev/null; test $(stat -c %s f) -le 1048576`), "quota exceeded")
		requireRefusal(t, m.Try("clone", m.Path("b/f"), m.Path("b/g")), "limit")
	})
}

func TestEachFrontEndReadsWhatTheOthersWriteWhileCollectionRuns(t *testing.T) {
	m, ctx := newServed(t), t.Context()
	const bucket = "default"
	m.Sub(bucket)
	resp := m.redis()
	s3, err := minio.New(m.address("S3"), &minio.Options{Creds: credentials.NewStaticV4("a", "hush", ""), Region: "us-east-1"})
	rig.Must(t, err)
	fronts := []struct {
		name  string
		write func(key string, data []byte) error
		read  func(key string) ([]byte, error)
	}{
		{"the mount",
			func(key string, data []byte) error { return os.WriteFile(m.Path(bucket, key), data, 0o644) },
			func(key string) ([]byte, error) { return os.ReadFile(m.Path(bucket, key)) }},
		{"RESP",
			func(key string, data []byte) error { return resp.Set(ctx, key, data, 0).Err() },
			func(key string) ([]byte, error) { return resp.Get(ctx, key).Bytes() }},
		{"S3",
			func(key string, data []byte) error {
				_, err := s3.PutObject(ctx, bucket, key, bytes.NewReader(data), int64(len(data)), minio.PutObjectOptions{})
				return err
			},
			func(key string) ([]byte, error) {
				object, err := s3.GetObject(ctx, bucket, key, minio.GetObjectOptions{})
				if err != nil {
					return nil, err
				}
				data, err := io.ReadAll(object)
				return data, errors.Join(err, object.Close())
			}},
	}

	collecting, stop := context.WithCancel(ctx)
	defer stop()
	var writers sync.WaitGroup
	for _, key := range []string{"a", "b"} {
		writers.Go(func() {
			for i := 0; i < 30 || collecting.Err() == nil; i++ {
				// Contents recur, so that writers match blocks that have just died.
				want := rig.Random(fmt.Sprint(i%7), []int{100, 5000, 300 << 10, 2 << 20}[i%4])
				writer := fronts[i%3]
				err := writer.write(key, want)
				for _, reader := range fronts {
					if got, readErr := reader.read(key); err != nil || readErr != nil || !bytes.Equal(got, want) {
						t.Errorf("%s wrote %d bytes (%v), and %s read %d others (%v)", writer.name, len(want), err, reader.name, len(got), readErr)
						return
					}
				}
			}
		})
	}
	for range 10 {
		if r := m.Try("gc", m.Dir); r.Status != 0 {
			t.Errorf("gc: %+v", r)
		}
	}
	stop()
	writers.Wait()
}

// The kill often comes while the daemon waits for a directory's lock, to drop a name
// from the kernel's cache, and the lock's holder waits for the daemon.
func TestMountReplacesADaemonKilledWhileItInvalidates(t *testing.T) {
	m := newServed(t)
	for round := range 6 {
		client := m.redis()
		rig.Must(t, client.Set(t.Context(), "k", round, 0).Err())
		var busy sync.WaitGroup
		for i := range 4 {
			busy.Go(func() {
				for client.Set(t.Context(), fmt.Sprint(i), "v", 0).Err() == nil {
					continue
				}
			})
			busy.Go(func() {
				for dir := m.Path(fmt.Sprint("default/dir", round, i)); errors.Join(os.Mkdir(dir, 0o755), unix.Rmdir(dir)) == nil; {
					continue
				}
			})
		}
		time.Sleep(100 * time.Millisecond)
		m.Kill()
		busy.Wait()
		m.Remount()
		if got, err := os.ReadFile(m.Path("default/k")); err != nil || string(got) != fmt.Sprint(round) {
			t.Fatalf("round %d: read %q, %v", round, got, err)
		}
	}
}
