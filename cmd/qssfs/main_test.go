package main

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/spf13/cobra"

	"github.com/qssfs/qssfs/config"
	"github.com/qssfs/qssfs/internal/store"
)

func TestEveryHelpHasAnExample(t *testing.T) {
	var visit func(*cobra.Command)
	visit = func(cmd *cobra.Command) {
		if !strings.Contains(cmd.Example, cmd.CommandPath()) {
			t.Errorf("%s has no example", cmd.CommandPath())
		}
		for _, sub := range cmd.Commands() {
			visit(sub)
		}
	}
	visit(newRoot())
}

func loadWith(t *testing.T, file string, flags ...string) config.Config {
	t.Helper()
	path := filepath.Join(t.TempDir(), "config.toml")
	if err := os.WriteFile(path, []byte(file), 0o600); err != nil {
		t.Fatal(err)
	}
	cmd, _, err := newRoot().Find([]string{"mount"})
	if err == nil {
		err = cmd.ParseFlags(append(flags, "--config", path))
	}
	if err != nil {
		t.Fatal(err)
	}
	c, err := loadConfig(cmd)
	if err != nil {
		t.Fatal(err)
	}
	return c
}

func TestGivenFlagBeatsTheFileEvenAtItsDefault(t *testing.T) {
	const file = `store = {durability = "buffer", cache_size = "1GiB"}
		s3 = {port = 1, access_key = "a", metrics = {host = "::1", port = 2}}`
	c := loadWith(t, file, "--durability=fsync", "--s3-port=8014", "--metrics-port=3")
	if c.Store.Durability != config.Fsync || c.S3.Port != 8014 || c.MetricsAddress().Port != 3 {
		t.Errorf("the flags lost: %+v %+v", c.Store, c.S3)
	}
	if c.Store.CacheSize != 1<<30 || c.S3.AccessKey != "a" || c.MetricsAddress().Host != "::1" {
		t.Errorf("flags that were not given won: %+v %+v", c.Store, c.S3)
	}
}

func TestServersAreOffUntilAskedFor(t *testing.T) {
	if c := loadWith(t, "", "--resp-port=7"); c.S3 != nil || c.MetricsAddress() != nil || c.RESP.Address().String() != "127.0.0.1:7" {
		t.Errorf("got %+v", c)
	}
}

func TestShippedConfigShowsTheDefaults(t *testing.T) {
	text, err := os.ReadFile("../../packaging/qss_storage.toml")
	if err != nil {
		t.Fatal(err)
	}
	c := loadWith(t, regexp.MustCompile(`(?m)^#(\S)`).ReplaceAllString(string(text), "$1"))
	want := config.Default().Store
	want.Hash.Set = true
	want.Packs.URL, want.Packs.Endpoint, want.Packs.Region = c.Store.Packs.URL, c.Store.Packs.Endpoint, c.Store.Packs.Region
	if c.Store != want {
		t.Errorf("it shows %+v, want %+v", c.Store, want)
	}
}

func TestRepairDoesNotAdviseItself(t *testing.T) {
	var said strings.Builder
	if printRepair(&said, store.RepairReport{After: store.CheckReport{ProblemCount: 1}}); strings.Contains(said.String(), "--repair") {
		t.Error(said.String())
	}
}

func TestKeysAreFoundWithoutHOME(t *testing.T) {
	t.Setenv("HOME", "")
	restoreEnvironment()
	if home, err := os.UserHomeDir(); err != nil || !filepath.IsAbs(home) {
		t.Errorf("the home is %q, %v", home, err)
	}
}

func TestNamesCannotDriveTheTerminal(t *testing.T) {
	for name, want := range map[string]string{
		"plain é 写真 \"x\"": "plain é 写真 \"x\"",
		"a\x1b[2J\n\tb":    `a\x1b[2J\n\tb`,
		"\xff\u009b\u202e": `\xff\u009b\u202e`,
	} {
		if got := printable(name); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}
