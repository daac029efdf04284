package resp

import (
	"bytes"
	"cmp"
	"errors"
	"time"

	"github.com/qssfs/qssfs/internal/store"
)

// defaultNamespace is where a connection starts. It is a bucket like any other, and as
// closed, but that the administrator's first write makes it.
const defaultNamespace = "default"

// right is what a connection may do. Each takes in those before it.
type right int

const (
	nothing right = iota
	reading
	writing
	administering
)

// session is who a connection is.
type session struct {
	admin     bool
	known     bool // it has been let into something
	namespace string
	// proof is the stored hash that its password matched. Each has its own salt, so a
	// new password, or another bucket under the same name, ends the proof.
	proof  []byte
	bucket store.BucketInfo // the namespace, as the running command found it
}

// guessDelay is what a wrong password costs its connection.
const guessDelay = 100 * time.Millisecond

const (
	errNoAuth    = reply("NOAUTH Authentication required.")
	errNotAdmin  = reply("NOPERM only the administrator may do that; use AUTH")
	errReadOnly  = reply("NOPERM the namespace is read-only without its password")
	errWrongPass = reply("WRONGPASS invalid username-password pair")
	errClosed    = reply("WRONGPASS no such namespace, or a wrong or missing password")
)

func (s *session) rightIn(b *store.BucketInfo) right {
	switch {
	case s.admin:
		return administering
	case len(b.Password) > 0 && bytes.Equal(b.Password, s.proof):
		return writing
	case b.Public:
		return reading
	}
	return nothing
}

// open returns a namespace, if the connection may read it. Only the administrator
// learns that one is missing.
func (c *client) open(name string) (store.BucketInfo, error) {
	b, err := c.store.BucketInfo(name)
	if missing := errors.Is(err, store.ErrNoBucket); err != nil && !missing {
		return b, err
	} else if c.rightIn(&b) == nothing {
		return b, errNoAuth
	} else if missing && name != defaultNamespace {
		return b, err
	}
	return b, nil
}

// enter checks a right against the rules as they are now, so that a change of them
// binds connections that are open.
func (c *client) enter(needed right) (b store.BucketInfo, err error) {
	switch {
	case needed == administering && !c.admin:
		return b, errNotAdmin
	case needed == nothing || needed == administering:
		return b, nil
	}
	if b, err = c.open(c.namespace); err != nil {
		return b, err
	}
	if c.welcome(); c.rightIn(&b) < needed {
		return b, errReadOnly
	}
	if b.Root == 0 && needed == writing {
		return c.makeDefault()
	}
	return b, nil
}

func (c *client) makeDefault() (store.BucketInfo, error) {
	made := c.store.CreateRuledBucket(defaultNamespace)
	b, err := c.store.BucketInfo(defaultNamespace) // another connection may have come first
	if err != nil {
		err = cmp.Or(made, err)
	}
	return b, err
}

// welcome lifts the limits on a stranger.
func (c *client) welcome() {
	c.known = true
	c.socket.idle.Store(int64(c.limits.idle))
}

// auth is AUTH [default] password.
func (c *client) auth(r *request) error {
	user := "default"
	if len(r.args) == 2 {
		user = r.args[0]
	}
	if err := c.logIn(user, r.args[len(r.args)-1]); err != nil {
		return err
	}
	return c.ok()
}

func (c *client) logIn(user, password string) error {
	if !c.passwords.isAdmin(password) || user != "default" {
		pause(c.ctx, guessDelay)
		return errWrongPass
	}
	c.admin = true
	c.welcome()
	return nil
}

// choose is SELECT namespace [password]. If it fails, the connection stays where it was.
func (c *client) choose(r *request) error {
	name := r.args[0]
	b, err := c.store.BucketInfo(name)
	if err != nil && (!errors.Is(err, store.ErrNoBucket) || c.admin && name != defaultNamespace) {
		return err
	}
	next := session{admin: c.admin, namespace: name}
	if len(r.args) == 2 {
		if !c.passwords.matches(c.ctx, b.Password, r.args[1]) {
			pause(c.ctx, guessDelay)
			return errClosed
		}
		next.proof = b.Password
	}
	if next.rightIn(&b) == nothing {
		return errClosed
	}
	c.session = next
	c.welcome()
	return c.ok()
}
