package resp

import (
	"context"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"crypto/subtle"
	"time"

	"github.com/maypok86/otter/v2"
	"golang.org/x/crypto/argon2"
)

// A stored password is version u8 | salt [16] | Argon2id [32]. The version fixes the costs.
const (
	hashVersion = 1
	saltEnd     = 1 + 16
	hashLen     = 32

	argonPasses = 2
	argonKiB    = 19 << 10
)

// passwords hashes and checks passwords. One Argon2 runs at a time, and after a wrong
// guess none runs for four times as long, so guesses get 19 MiB and a fifth of a core.
type passwords struct {
	turn chan struct{}
	// What is known to be right is kept as a MAC under a key of this process, so that
	// a client's later connections neither pay again nor queue behind guesses.
	key   [32]byte
	admin []byte
	right *otter.Cache[string, []byte] // by stored hash
}

func newPasswords(admin string) *passwords {
	p := &passwords{turn: make(chan struct{}, 1), right: otter.Must(&otter.Options[string, []byte]{MaximumSize: 1 << 14})}
	_, _ = rand.Read(p.key[:]) // never fails
	p.admin = p.mac(admin)
	return p
}

func (p *passwords) mac(password string) []byte {
	h := hmac.New(sha256.New, p.key[:])
	h.Write([]byte(password))
	return h.Sum(nil)
}

func (p *passwords) isAdmin(password string) bool { return hmac.Equal(p.mac(password), p.admin) }

func derive(password string, salt []byte) []byte {
	return argon2.IDKey([]byte(password), salt, argonPasses, argonKiB, 1, hashLen)
}

func (p *passwords) takeTurn(ctx context.Context) error {
	select {
	case p.turn <- struct{}{}:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// hash returns a password as it is stored.
func (p *passwords) hash(ctx context.Context, password string) ([]byte, error) {
	if err := p.takeTurn(ctx); err != nil {
		return nil, err
	}
	defer func() { <-p.turn }()
	stored := make([]byte, saltEnd+hashLen)
	_, _ = rand.Read(stored) // never fails
	stored[0] = hashVersion
	copy(stored[saltEnd:], derive(password, stored[1:saltEnd]))
	p.right.Set(string(stored), p.mac(password))
	return stored, nil
}

func (p *passwords) matches(ctx context.Context, stored []byte, password string) bool {
	if len(stored) != saltEnd+hashLen || stored[0] != hashVersion {
		return false
	}
	right, known := p.right.GetIfPresent(string(stored))
	if !known {
		if p.takeTurn(ctx) != nil {
			return false
		}
		defer func() { <-p.turn }()
		right, known = p.right.GetIfPresent(string(stored))
	}
	if known {
		return hmac.Equal(right, p.mac(password))
	}
	began := time.Now()
	if subtle.ConstantTimeCompare(derive(password, stored[1:saltEnd]), stored[saltEnd:]) == 0 {
		pause(ctx, 4*time.Since(began))
		return false
	}
	p.right.Set(string(stored), p.mac(password))
	return true
}
