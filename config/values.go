package config

import (
	"errors"
	"fmt"
	"log/slog"
	"math"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/dustin/go-humanize"

	"github.com/qssfs/qssfs/internal/disk"
)

// Durability says how a flush reaches the medium.
type Durability uint8

// The durabilities. Buffer never flushes, and is for scratch data only.
const (
	Fsync     = Durability(disk.Fsync)
	Fdatasync = Durability(disk.Fdatasync)
	Buffer    = Durability(disk.NoFlush)
)

var durabilities = []string{Fsync: "fsync", Fdatasync: "fdatasync", Buffer: "buffer"}

// Flush returns the way to open the store's directory.
func (d Durability) Flush() disk.Flush { return disk.Flush(d) }

func (d Durability) String() string { return durabilities[d] }

// MarshalText implements encoding.TextMarshaler.
func (d Durability) MarshalText() ([]byte, error) { return []byte(d.String()), nil }

// UnmarshalText implements encoding.TextUnmarshaler.
func (d *Durability) UnmarshalText(text []byte) error {
	i := slices.Index(durabilities, fold(text))
	if i < 0 {
		return fmt.Errorf(`unknown durability %q; use "fsync", "fdatasync" or "buffer"`, text)
	}
	*d = Durability(i)
	return nil
}

func fold(text []byte) string { return strings.ToLower(strings.TrimSpace(string(text))) }

// Algo is the hash that names blocks, by its number in the store header.
type Algo int

// Blake3 is the only algorithm.
const Blake3 Algo = 1

func (Algo) String() string { return "blake3" }

// MarshalText implements encoding.TextMarshaler.
func (a Algo) MarshalText() ([]byte, error) { return []byte(a.String()), nil }

// UnmarshalText implements encoding.TextUnmarshaler.
func (a *Algo) UnmarshalText(text []byte) error {
	if fold(text) != Blake3.String() {
		return fmt.Errorf("unknown hash algorithm %q; use %q", text, Blake3)
	}
	*a = Blake3
	return nil
}

// Size is a number of bytes, written bare or with a unit: "64MiB".
type Size int64

func (s Size) String() string {
	n, units := int64(s), []string{"B", "KiB", "MiB", "GiB", "TiB"}
	for n != 0 && n%1024 == 0 && len(units) > 1 {
		n, units = n/1024, units[1:]
	}
	return strconv.FormatInt(n, 10) + units[0]
}

// MarshalText implements encoding.TextMarshaler.
func (s Size) MarshalText() ([]byte, error) { return []byte(s.String()), nil }

// UnmarshalText implements encoding.TextUnmarshaler.
func (s *Size) UnmarshalText(text []byte) error {
	// ParseBytes drops commas, which would make 15 GiB of "1,5GiB".
	n, err := humanize.ParseBytes(fold(text))
	if err != nil || n > math.MaxInt64 || slices.Contains(text, ',') {
		return fmt.Errorf(`%q is not a size; write it like "64MiB" or "1.5GiB"`, text)
	}
	*s = Size(n)
	return nil
}

// MetadataDB is Badger or a PostgreSQL URL. It prints without its credentials;
// convert it to a string to connect.
type MetadataDB string

// Badger keeps the metadata inside the store's directory.
const Badger MetadataDB = "badger"

// IsPostgres reports whether m is a PostgreSQL URL.
func (m MetadataDB) IsPostgres() bool {
	return strings.HasPrefix(string(m), "postgres://") || strings.HasPrefix(string(m), "postgresql://")
}

func (m MetadataDB) holdsPassword() bool {
	u, err := url.Parse(string(m))
	if err != nil {
		return true // which is what most often makes a URL malformed
	}
	_, set := u.User.Password()
	return set || u.Query().Has("password")
}

// String leaves out a URL's user and parameters, since either may hold a
// password. It does not rely on the URL being well formed.
func (m MetadataDB) String() string {
	if m == Badger {
		return string(m)
	}
	if !m.IsPostgres() {
		return "(hidden)"
	}
	scheme, rest, _ := strings.Cut(string(m), "://")
	rest, parameters, _ := strings.Cut(rest, "?")
	if strings.Contains(parameters, "@") { // the ? or the @ is part of a password
		return scheme + "://(hidden)"
	}
	return scheme + "://" + rest[strings.LastIndex(rest, "@")+1:]
}

// GoString implements fmt.GoStringer.
func (m MetadataDB) GoString() string { return strconv.Quote(m.String()) }

// LogValue implements slog.LogValuer.
func (m MetadataDB) LogValue() slog.Value { return slog.StringValue(m.String()) }

// UnmarshalText implements encoding.TextUnmarshaler.
func (m *MetadataDB) UnmarshalText(text []byte) error {
	db := MetadataDB(fold(text))
	if scheme, rest, ok := strings.Cut(strings.TrimSpace(string(text)), "://"); ok {
		db = MetadataDB(strings.ToLower(scheme) + "://" + rest)
	}
	if db != Badger && !db.IsPostgres() {
		return errors.New(`unknown metadata database; use "badger" or a postgres:// URL`)
	}
	*m = db
	return nil
}
