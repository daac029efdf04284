package config

import (
	"encoding"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/qssfs/qssfs/internal/disk"
)

const sample = `[store]
durability = "fdatasync"
inline_metadata_size = 0
metadata_db = "postgres://db/qss"
verify_on_read = false
cache_size = "1.5GiB"
outage_timeout = "30s"
lease_time = "1m"

[store.hash]
algo = "blake3"
width = 16

[store.packs]
url = "s3://bucket/prefix"
endpoint = "http://127.0.0.1:9000"
region = "north"
disk_cache_size = 4096

[s3]
port = 0
access_key = "a"
secret_key = "b"
metrics = { port = 9200 }

[resp]
host = "::1"
admin_password = "c"
`

func mustParse(t *testing.T, text string) Config {
	t.Helper()
	c, err := parse(text)
	if err != nil {
		t.Fatal(err)
	}
	return c
}

func writeFile(t *testing.T, text string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), LocalFile)
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func TestEverySettingIsReadHoweverTheFileWasSaved(t *testing.T) {
	want := Config{
		Store: Store{
			Durability: Fdatasync, MetadataDB: "postgres://db/qss", CacheSize: 3 << 29,
			OutageTimeout: 30 * time.Second, LeaseTime: time.Minute,
			Hash:  Hash{Algo: Blake3, Width: 16, Set: true},
			Packs: Packs{"s3://bucket/prefix", "http://127.0.0.1:9000", "north", 4096},
		},
		S3:   &S3{Host: loopback, AccessKey: "a", SecretKey: "b", Region: "us-east-1", Metrics: &Address{loopback, 9200}},
		RESP: &RESP{Host: "::1", Port: 6379, AdminPassword: "c"},
	}
	for name, text := range map[string]string{
		"clean": sample,
		"BOM":   "\ufeff" + sample,
		"CRLF":  strings.ReplaceAll(sample, "\n", "\r\n"),
		"case": strings.NewReplacer("fdatasync", "FDataSync", "blake3", "BLAKE3", "postgres", "Postgres",
			"GiB", " gib", "[s3]", "[S3]", "width", "Width").Replace(sample),
	} {
		if got := mustParse(t, text); !reflect.DeepEqual(got, want) {
			t.Errorf("%s: got %+v, want %+v", name, got, want)
		}
	}
}

func TestWhatAFileLeavesOutTakesTheDefault(t *testing.T) {
	want := Config{Store: Store{
		Durability: Fsync, InlineMetadataSize: 100, MetadataDB: Badger, VerifyOnRead: true, CacheSize: 64 << 20,
		OutageTimeout: 2 * time.Minute, LeaseTime: 15 * time.Second,
		Hash: Hash{Algo: Blake3, Width: 32}, Packs: Packs{DiskCacheSize: 1 << 30},
	}}
	if got := mustParse(t, "store.inline_metadata_size = 100"); !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, want %+v", got, want)
	}
}

func TestTheFirstFileWinsAlone(t *testing.T) {
	flag, local, system := writeFile(t, ""), writeFile(t, "[s3]"), writeFile(t, "[resp]")
	missing := filepath.Join(t.TempDir(), "missing")
	for _, c := range []struct{ flag, local, system, want string }{
		{flag, local, system, flag}, {"", local, system, local}, {"", missing, system, system}, {"", missing, missing, ""},
	} {
		got, err := load(c.flag, c.local, c.system)
		if err != nil || got.File != c.want || (got.S3 != nil) != (c.want == local) || (got.RESP != nil) != (c.want == system) {
			t.Errorf("%+v: got %+v, %v", c, got, err)
		}
	}
	if _, err := load(missing, local); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("a missing --config gave %v", err)
	}
	if _, err := load("", writeFile(t, strings.Repeat("\n", 1<<20+1)), system); err == nil {
		t.Error("an oversized file was passed over")
	}
	t.Chdir(filepath.Dir(local))
	if got, err := Load(""); err != nil || got.S3 == nil {
		t.Errorf("the working directory's file gave %+v, %v", got, err)
	}
}

func TestRelativePathsStartAtTheFile(t *testing.T) {
	path := writeFile(t, `resp.data_dir = "data"`+"\n"+`s3.tls_key = "/key"`)
	c, err := Load(path)
	if err != nil || c.RESP.DataDir != filepath.Join(filepath.Dir(path), "data") || c.S3.TLSKey != "/key" || c.S3.TLSCert != "" {
		t.Errorf("got %+v, %+v, %v", c.RESP, c.S3, err)
	}
}

func TestErrorsNameTheCauseAndNoSecret(t *testing.T) {
	for text, want := range map[string]string{
		"[store]\ndurabilty = 1":                                    "unknown key store.durabilty",
		"[s3]\nmetrics = { prot = 1 }":                              "unknown key s3.metrics.prot",
		"[s3]\nsecretkey = 'hunter'":                                "unknown key s3.secretkey",
		"store.hash.set = true":                                     "unknown key store.hash.set",
		"store.durability = 'sync'":                                 `unknown durability "sync"`,
		"store.hash.algo = 'md5'":                                   `algorithm "md5"`,
		"store.hash.width = 20":                                     "store.hash.width is 20",
		"store.inline_metadata_size = 16385":                        "inline_metadata_size",
		"store.cache_size = 64":                                     "at least 8MiB",
		"store.cache_size = '1,5GiB'":                               "not a size",
		"store.lease_time = '5ms'":                                  "at least a second",
		"store.packs.url = 's3://b/p?region=x'":                     "parameters",
		"store.packs = {url = 's3://b', endpoint = 'https://h/s3'}": "path",
		"store.lease_time = 15":                                     "with a unit",
		"store.outage_timeout = '-1s'":                              "outage_timeout",
		"s3.port = 65536":                                           "s3.port",
		"resp.host = ''":                                            "resp.host is empty",
		"s3.port = 1\ns3.Port = 2":                                  "set twice",
		"s3.port = 1\ns3.port = 2":                                  "already been defined",
		"metrics.port = 1\ns3.metrics.port = 2":                     "different addresses",
		"\xff\xfe[\x00s\x00":                                        "UTF-8",
		"[s3]\nsecret_key = hunter":                                 "line 2",
		"[s3]\nsecret_key = 7777":                                   "s3.secret_key",
		"resp.admin_password = 77777777777777777777777":             "line 1",
		"store.metadata_db = 'password=hunter'":                     "metadata_db",
		"store.packs.url = 's3://key:hunter@bucket'":                "store.packs.url",
		"store.packs.endpoint = 'http://host'":                      "url is not",
		"store.packs = {url = 's3://b', endpoint = 'hunter:1'}":     "endpoint must",
	} {
		_, err := parse(text)
		if got := fmt.Sprint(err); !strings.Contains(got, want) || strings.Contains(got, "hunter") || strings.Contains(got, "7777") {
			t.Errorf("%q: got %q, want %q and no secret", text, got, want)
		}
	}
}

func TestDatabasePasswordIsNeverShown(t *testing.T) {
	for db, want := range map[MetadataDB]string{
		"postgres://u:hunter@db:5432/qss":     "postgres://db:5432/qss",
		"postgresql://db/qss?password=hunter": "postgresql://db/qss",
		"postgres://u:1/a@hunter@db/qss":      "postgres://db/qss",
		"postgres://u:hunter?@db":             "postgres://(hidden)",
		"postgres://db?password=a@hunter":     "postgres://(hidden)",
		"password=hunter":                     "(hidden)",
	} {
		var out strings.Builder
		fmt.Fprintf(&out, "%v %+[1]v %#[1]v %q", Store{MetadataDB: db}, db)
		slog.New(slog.NewJSONHandler(&out, nil)).Info("", "db", db)
		if db.String() != want || strings.Contains(out.String(), "hunter") {
			t.Errorf("got %q, want %q, in %s", db, want, &out)
		}
	}
}

func roundTrip[T interface {
	comparable
	encoding.TextMarshaler
}](t *testing.T, v T, want string) {
	t.Helper()
	var back T
	text, err := v.MarshalText()
	if err = errors.Join(err, any(&back).(encoding.TextUnmarshaler).UnmarshalText(text)); err != nil || string(text) != want || back != v {
		t.Errorf("%s: became %q and then %v, %v", want, text, back, err)
	}
}

func TestValuesGoToTextAndBack(t *testing.T) {
	roundTrip(t, Fsync, "fsync")
	roundTrip(t, Fdatasync, "fdatasync")
	roundTrip(t, Buffer, "buffer")
	roundTrip(t, Blake3, "blake3")
	roundTrip(t, Size(64<<20), "64MiB")
	roundTrip(t, Size(1025), "1025B")
	if Fsync.Flush() != disk.Fsync || Fdatasync.Flush() != disk.Fdatasync || Buffer.Flush() != disk.NoFlush {
		t.Error("a durability flushes in another's way")
	}
}

func TestMetricsHaveTwoSpellings(t *testing.T) {
	for text, want := range map[string]string{
		"[s3]": "<nil>", "[metrics]": "127.0.0.1:9100", "s3.metrics = { host = '::1', port = 1 }": "[::1]:1",
	} {
		if got := fmt.Sprint(mustParse(t, text).MetricsAddress()); got != want {
			t.Errorf("%q: got %s, want %s", text, got, want)
		}
	}
}

func TestServersNeedCredentialsFromEitherSource(t *testing.T) {
	c := mustParse(t, "[s3]\naccess_key = 'a'\n[resp]")
	if c.S3.Validate() == nil || c.RESP.Validate() == nil {
		t.Error("a server may start without credentials")
	}
	c.S3.SecretKey, c.RESP.AdminPassword = "b", "c"
	if err := errors.Join(c.S3.Validate(), c.RESP.Validate()); err != nil {
		t.Error(err)
	}
	if c.S3.TLSCert = "cert"; c.S3.Validate() == nil {
		t.Error("a certificate without its key was accepted")
	}
}

func FuzzParse(f *testing.F) {
	f.Add(sample)
	f.Fuzz(func(t *testing.T, text string) {
		if c, err := parse(text); err == nil && c.Store.Hash.Algo != Blake3 {
			t.Errorf("accepted %+v", c)
		}
	})
}

func TestPasswordInAURLIsASecret(t *testing.T) {
	for db, want := range map[MetadataDB]bool{
		Badger: false, "postgres://me@a:1,b:2/db": false,
		"postgres://me:x@a/db": true, "postgres://a/db?password=x": true, "postgres://me:%zz@a/db": true,
	} {
		if db.holdsPassword() != want {
			t.Errorf("%s: want %v", string(db), want)
		}
	}
}
