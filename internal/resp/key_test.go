package resp

import (
	"strings"
	"testing"

	"github.com/qssfs/qssfs/internal/store"
)

var pinnedNames = map[string]string{
	"plain name.txt": "plain name.txt", "100%": "100%", "a%20b": "a%20b", "%25%": "%25%", "\xff\n": "\xff\n",
	"": "%", ".": "%2E", "..": "%2E%2E", "a/b%\x00": "a%2Fb%25%00", "%": "%25", "a%2Fb": "a%252Fb", "a%252Fb": "a%25252Fb",
	strings.Repeat("k", 255):       strings.Repeat("k", 255),
	"%%" + strings.Repeat("0", 64): "%25%25" + strings.Repeat("0", 64),
}

func TestKeysKeepTheirNames(t *testing.T) {
	for key, want := range pinnedNames {
		if got := nameOf(key); got != want {
			t.Errorf("%q is named %q, want %q", key, got, want)
		}
	}
}

func isName(s string) bool {
	return s != "" && s != "." && s != ".." && len(s) <= store.MaxName && !strings.ContainsAny(s, "/\x00")
}

func FuzzKeysAndNamesPairOff(f *testing.F) {
	for key, name := range pinnedNames {
		f.Add(key)
		f.Add(name)
	}
	f.Add(strings.Repeat("/", 86))
	f.Add("%" + strings.Repeat("25", 126) + "2F")
	f.Fuzz(func(t *testing.T, s string) {
		if name := nameOf(s); !isName(name) || !isHashed(name) && keyOf(name) != s || isHashed(name) && len(escape(s)) <= store.MaxName {
			t.Errorf("the key %q is named %q, which is the key %q", s, name, keyOf(name))
		}
		if isName(s) && !isHashed(s) && nameOf(keyOf(s)) != s {
			t.Errorf("the file %q is the key %q, which is named %q", s, keyOf(s), nameOf(keyOf(s)))
		}
	})
}
