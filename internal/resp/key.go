package resp

import (
	"cmp"
	"encoding/hex"
	"fmt"
	"strings"

	"github.com/zeebo/blake3"

	"github.com/qssfs/qssfs/internal/store"
)

// A key that can be a file's name is that name, so every ordinary file is a key. Any
// other is escaped, and so is one that could be taken for another's escaped form. If
// that comes out too long, the name is hashedPrefix and the key's BLAKE3, and the key
// is in the file's keyXattr.
const (
	maxKey       = 4 << 10
	hashedPrefix = "%%"
	keyXattr     = "user.qssfs.key"
)

var (
	errLongKey = reply(fmt.Sprintf("ERR a key may have %d bytes", maxKey))

	escaper   = strings.NewReplacer("%", "%25", "/", "%2F", "\x00", "%00")
	unescaper = strings.NewReplacer("%25", "%", "%2F", "/", "%00", "\x00")
	// These have nothing in them to escape.
	specialNames = map[string]string{"": "%", ".": "%2E", "..": "%2E%2E"}
)

func escape(key string) string { return cmp.Or(specialNames[key], escaper.Replace(key)) }

// unescape returns the key that a name is the escaped form of, if it is one.
func unescape(name string) (key string, escaped bool) {
	if !strings.Contains(name, "%") {
		return "", false
	}
	key = unescaper.Replace(name)
	for special, form := range specialNames {
		if name == form {
			key = special
		}
	}
	return key, escape(key) == name && !isPlain(key)
}

// isPlain reports whether a key is its own file name.
func isPlain(key string) bool {
	if specialNames[key] != "" || len(key) > store.MaxName || strings.ContainsAny(key, "/\x00") || isHashed(key) {
		return false
	}
	_, escaped := unescape(key)
	return !escaped
}

func isHashed(name string) bool {
	digits, found := strings.CutPrefix(name, hashedPrefix)
	return found && len(digits) == 64 && strings.Trim(digits, "0123456789abcdef") == ""
}

// nameOf returns the name of a key's file.
func nameOf(key string) string {
	if isPlain(key) {
		return key
	}
	if name := escape(key); len(name) <= store.MaxName {
		return name
	}
	sum := blake3.Sum256([]byte(key))
	return hashedPrefix + hex.EncodeToString(sum[:])
}

// keyOf is the reverse of nameOf, for a name that is not hashed.
func keyOf(name string) string {
	if key, escaped := unescape(name); escaped {
		return key
	}
	return name
}
