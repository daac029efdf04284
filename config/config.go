// Package config reads qss_storage.toml. It gives every setting a default and
// checks it; commands then lay their flags over the result.
package config

import (
	"errors"
	"fmt"
	"net/url"
	"time"
)

// Config is all the settings. A table that the file leaves out is nil.
type Config struct {
	Store   Store    `toml:"store"`
	S3      *S3      `toml:"s3"`
	RESP    *RESP    `toml:"resp"`
	Metrics *Address `toml:"metrics"` // read it through MetricsAddress
	File    string   `toml:"-"`       // the file that was read, if any
	Exposed bool     `toml:"-"`       // it holds secrets, and every user can read it
}

// Store is the [store] table.
type Store struct {
	Durability         Durability    `toml:"durability"`
	InlineMetadataSize int           `toml:"inline_metadata_size"`
	MetadataDB         MetadataDB    `toml:"metadata_db"`
	VerifyOnRead       bool          `toml:"verify_on_read"`
	CacheSize          Size          `toml:"cache_size"` // bounds all caches in memory
	OutageTimeout      time.Duration `toml:"outage_timeout"`
	LeaseTime          time.Duration `toml:"lease_time"`
	Hash               Hash          `toml:"hash"`
	Packs              Packs         `toml:"packs"`
}

// Hash is the [store.hash] table, which counts only when a store is created.
type Hash struct {
	Algo  Algo `toml:"algo"`
	Width int  `toml:"width"`
	// Set says that the file chose a width, the one thing that a store's header
	// can contradict.
	Set bool `toml:"-"`
}

// Packs is the [store.packs] table. Without a URL, packs stay in the store.
type Packs struct {
	URL           string `toml:"url"`
	Endpoint      string `toml:"endpoint"`
	Region        string `toml:"region"`
	DiskCacheSize Size   `toml:"disk_cache_size"`
}

const (
	maxInlineMetadataSize      = 16 << 10
	minCacheSize          Size = 8 << 20
)

// Default returns the settings that hold without a file.
func Default() Config {
	return Config{Store: Store{
		Durability:         Fsync,
		InlineMetadataSize: 512,
		MetadataDB:         Badger,
		VerifyOnRead:       true,
		CacheSize:          64 << 20,
		OutageTimeout:      2 * time.Minute,
		LeaseTime:          15 * time.Second,
		Hash:               Hash{Algo: Blake3, Width: 32},
		Packs:              Packs{DiskCacheSize: 1 << 30},
	}}
}

// MetricsAddress returns where metrics are served, or nil for nowhere.
func (c Config) MetricsAddress() *Address {
	if c.Metrics == nil && c.S3 != nil {
		return c.S3.Metrics
	}
	return c.Metrics
}

func (c Config) holdsSecrets() bool {
	return c.S3 != nil && c.S3.SecretKey != "" || c.RESP != nil && c.RESP.AdminPassword != "" || c.Store.MetadataDB.holdsPassword()
}

func (s Store) validate() error {
	switch {
	case s.InlineMetadataSize < 0 || s.InlineMetadataSize > maxInlineMetadataSize:
		return fmt.Errorf("store.inline_metadata_size is %d; it must be from 0 to %d", s.InlineMetadataSize, maxInlineMetadataSize)
	case s.CacheSize < minCacheSize:
		return fmt.Errorf("store.cache_size is %v; it must be at least %v", s.CacheSize, minCacheSize)
	case s.OutageTimeout < time.Second:
		return errors.New(`store.outage_timeout must be at least a second, and written with a unit, such as "2m"`)
	case s.LeaseTime < time.Second:
		return errors.New(`store.lease_time must be at least a second, and written with a unit, such as "15s"`)
	case s.Hash.Width != 16 && s.Hash.Width != 32:
		return fmt.Errorf("store.hash.width is %d; it must be 16 or 32", s.Hash.Width)
	}
	return s.Packs.validate()
}

// validate quotes neither URL, since a wrong one may hold a key.
func (p Packs) validate() error {
	if p.URL == "" {
		if p.Endpoint != "" {
			return errors.New("store.packs.endpoint is set, but store.packs.url is not")
		}
		return nil
	}
	if u, err := url.Parse(p.URL); err != nil || u.Scheme != "s3" || !isPlain(u) {
		return errors.New(`store.packs.url must look like "s3://bucket/prefix", with no keys or parameters in it`)
	}
	if u, err := url.Parse(p.Endpoint); p.Endpoint != "" &&
		(err != nil || u.Scheme != "http" && u.Scheme != "https" || !isPlain(u) || len(u.Path) > 1) {
		return errors.New(`store.packs.endpoint must look like "https://host:port", with no keys or path in it`)
	}
	return nil
}

// isPlain reports whether u has a host, and nothing that would be ignored.
func isPlain(u *url.URL) bool {
	return u.Host != "" && u.User == nil && u.RawQuery == "" && u.Fragment == ""
}
