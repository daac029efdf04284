package resp

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"strconv"

	"github.com/zeebo/blake3"

	"github.com/qssfs/qssfs/internal/store"
)

// redcon's reader holds a whole request in memory twice and cannot be given a limit,
// so only its replies are used. A value goes from the socket to the store in pieces.
const (
	readBuffer   = 64 << 10 // bounds an inline command
	maxArgs      = 1 << 16
	maxArgsBytes = 4 << 20 // of all arguments but a value
	// These stand in for those two until a connection has been let into something.
	strangerArgs      = 16
	strangerArgsBytes = 16 << 10
)

// protocolError ends a connection: where the next request starts is not known.
type protocolError string

func (e protocolError) Error() string { return "ERR Protocol error: " + string(e) }

// request is one command as it was sent.
type request struct {
	command *command // nil for one that is not known
	name    string
	named   bool     // an empty request gets no reply
	args    []string // without the name and any value
	value   *store.Content
	digest  []byte // the value's BLAKE3, for a command that wants it
	// refusal is why the command will not be run, if that showed while it was read.
	refusal error
}

// next reads a request, which the caller must finish even after an error.
func (c *client) next(r *request) error {
	line, err := c.line()
	if err != nil {
		return err
	}
	if line[0] != '*' {
		return c.inline(r, line)
	}
	limit, room := int64(maxArgs), int64(maxArgsBytes)
	if !c.known {
		limit, room = strangerArgs, strangerArgsBytes
	}
	count, err := length(line, '*', limit, "arguments")
	for i := int64(0); err == nil && i < count; i++ {
		if line, err = c.line(); err != nil {
			break
		}
		var size int64
		if r.wantsValue(i) {
			if size, err = length(line, '$', c.limits.value, "bytes in a value"); err == nil {
				err = c.receive(r, c.in, size)
			}
		} else if size, err = length(line, '$', room, "further bytes of arguments"); err == nil {
			arg := make([]byte, size)
			_, err = io.ReadFull(c.in, arg)
			room -= size
			r.add(i, arg)
		}
		if err == nil {
			err = c.endOfArgument()
		}
	}
	return err
}

func (r *request) wantsValue(i int64) bool { return r.command != nil && int64(r.command.value) == i }

func (r *request) add(i int64, arg []byte) {
	if i > 0 {
		r.args = append(r.args, string(arg))
		return
	}
	r.name, r.named = string(bytes.ToLower(arg)), true
	r.command = commands[r.name]
}

// line returns bytes that end in a newline, and last until the next read.
func (c *client) line() ([]byte, error) {
	line, err := c.in.ReadSlice('\n')
	if errors.Is(err, bufio.ErrBufferFull) {
		return nil, protocolError("a line is too long")
	}
	return line, err
}

func length(line []byte, mark byte, limit int64, of string) (int64, error) {
	digits, ended := bytes.CutSuffix(line[1:], []byte("\r\n"))
	n, err := strconv.ParseInt(string(digits), 10, 64)
	switch {
	case line[0] != mark || !ended || err != nil || n < 0:
		return 0, protocolError(fmt.Sprintf("expected '%c' and a length", mark))
	case n > limit:
		return 0, protocolError(fmt.Sprintf("more than %d %s", limit, of))
	}
	return n, nil
}

func (c *client) endOfArgument() error {
	line, err := c.line()
	if err == nil && string(line) != "\r\n" {
		return protocolError("an argument is longer than it said")
	}
	return err
}

// receive passes a value to the store, or drops it if the command is to be refused.
func (c *client) receive(r *request, from *bufio.Reader, size int64) error {
	r.value = c.store.NewContent()
	var hasher *blake3.Hasher
	if r.command.digest {
		hasher = blake3.New()
	}
	if !c.admin {
		_, r.refusal = c.enter(r.command.needs)
	}
	for size > 0 {
		if _, err := from.Peek(1); err != nil {
			return err
		}
		part, _ := from.Peek(int(min(size, int64(from.Buffered())))) // it is there
		if r.refusal == nil {
			_, r.refusal = r.value.Write(part)
		}
		if r.refusal == nil && hasher != nil {
			_, _ = hasher.Write(part) // never fails
		}
		n, _ := from.Discard(len(part))
		size -= int64(n)
	}
	if hasher != nil {
		r.digest = hasher.Sum(nil)
	}
	return nil
}

// finish lets go of a request's value, and readies it for the next.
func (r *request) finish() {
	if r.value != nil {
		_ = r.value.Close() // what was stored is committed, and the rest is not wanted
	}
	*r = request{}
}
