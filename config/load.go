package config

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/BurntSushi/toml"
)

// The files that are tried, in this order, when no flag names one.
const (
	LocalFile  = "qss_storage.toml"
	SystemFile = "/etc/qss_storage/qss_storage.toml"
)

const maxFileSize Size = 1 << 20

// Load reads the file that flagPath names, which must exist. With no path it
// reads the first of LocalFile and SystemFile, and with neither gives Default.
func Load(flagPath string) (Config, error) { return load(flagPath, LocalFile, SystemFile) }

func load(flagPath string, searched ...string) (Config, error) {
	if flagPath != "" {
		return loadFile(flagPath)
	}
	for _, path := range searched {
		if c, err := loadFile(path); !errors.Is(err, fs.ErrNotExist) {
			return c, err
		}
	}
	return Default(), nil
}

func loadFile(path string) (Config, error) {
	text, err := readFile(path)
	if err != nil {
		return Config{}, fmt.Errorf("cannot read the configuration: %w", err)
	}
	c, err := parse(string(text))
	if err != nil {
		return Config{}, fmt.Errorf("%s: %w", path, err)
	}
	info, err := os.Stat(path)
	c.File, c.Exposed = path, err == nil && info.Mode()&0o004 != 0 && c.holdsSecrets()
	if c.S3 != nil {
		c.resolve(&c.S3.TLSCert)
		c.resolve(&c.S3.TLSKey)
	}
	if c.RESP != nil {
		c.resolve(&c.RESP.DataDir)
	}
	return c, nil
}

func readFile(path string) ([]byte, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	text, err := io.ReadAll(io.LimitReader(f, int64(maxFileSize)+1))
	if Size(len(text)) > maxFileSize {
		err = fmt.Errorf("%s is larger than %v", path, maxFileSize)
	}
	return text, errors.Join(err, f.Close())
}

// resolve starts a relative path from the file's directory.
func (c Config) resolve(path *string) {
	if *path != "" && !filepath.IsAbs(*path) {
		*path = filepath.Join(filepath.Dir(c.File), *path)
	}
}

func parse(text string) (Config, error) {
	var document toml.Primitive
	found, err := toml.Decode(text, &document)
	if err != nil {
		return Config{}, syntaxError(err)
	}
	given, err := givenKeys(found)
	if err != nil {
		return Config{}, err
	}
	c := Default()
	c.Store.Hash.Set = given["store.hash.width"]
	if given["s3"] {
		c.S3 = DefaultS3()
	}
	if given["s3.metrics"] {
		c.S3.Metrics = DefaultMetrics()
	}
	if given["resp"] {
		c.RESP = DefaultRESP()
	}
	if given["metrics"] {
		c.Metrics = DefaultMetrics()
	}
	if err := found.PrimitiveDecode(document, &c); err != nil {
		return Config{}, err
	}
	if unknown := found.Undecoded(); len(unknown) > 0 {
		return Config{}, fmt.Errorf("unknown key %s", unknown[0])
	}
	return c, c.Validate()
}

// syntaxError keeps the library's message only where it quotes no value, since
// any value may be a secret.
func syntaxError(err error) error {
	var bad toml.ParseError
	if !errors.As(err, &bad) {
		return err
	}
	why := "not valid TOML; write key = value, with text in straight double quotes"
	switch {
	case strings.HasSuffix(bad.Message, "has already been defined."):
		why = strings.TrimSuffix(bad.Message, ".")
	case strings.Contains(bad.Message, "UTF-8"):
		why = "the file must be saved as UTF-8"
	}
	return fmt.Errorf("line %d: %s", bad.Position.Line, why)
}

// givenKeys returns each key and table of the file in lower case. The library
// ignores the case of keys, and would pick at random between two spellings.
func givenKeys(found toml.MetaData) (map[string]bool, error) {
	given := map[string]bool{}
	for _, key := range found.Keys() {
		if given[strings.ToLower(key.String())] && found.Type(key...) != "Hash" {
			return nil, fmt.Errorf("%s is set twice", key)
		}
		for n := range min(len(key), 3) { // no setting lies deeper
			given[strings.ToLower(key[:n+1].String())] = true
		}
	}
	return given, nil
}

// Validate makes the checks that hold for every command. Load has done so; call it
// again after flags.
func (c Config) Validate() error {
	err := c.Store.validate()
	if c.S3 != nil {
		err = cmp.Or(err, c.S3.Address().validate("s3"))
		if c.Metrics != nil && c.S3.Metrics != nil && *c.Metrics != *c.S3.Metrics {
			return errors.New("[metrics] and s3.metrics name different addresses; keep one")
		}
	}
	if c.RESP != nil {
		err = cmp.Or(err, c.RESP.Address().validate("resp"))
	}
	if metrics := c.MetricsAddress(); metrics != nil {
		err = cmp.Or(err, metrics.validate("metrics"))
	}
	return err
}
