package resp

import (
	"fmt"

	"github.com/tidwall/redcon"
)

// These add a reply. They return nil, so that a command can end with one.

func (c *client) ok() error { return c.status("OK") }

func (c *client) status(s string) error {
	c.out = redcon.AppendString(c.out, s)
	return nil
}

func (c *client) bulk(s string) error {
	c.out = redcon.AppendBulkString(c.out, s)
	return nil
}

func (c *client) number(n int64) error {
	c.out = redcon.AppendInt(c.out, n)
	return nil
}

func (c *client) null() error {
	if c.resp3 {
		c.out = append(c.out, "_\r\n"...)
	} else {
		c.out = redcon.AppendNull(c.out)
	}
	return nil
}

func (c *client) list(items ...string) error {
	c.out = redcon.AppendArray(c.out, len(items))
	c.words(items...)
	return nil
}

// words adds strings to a list or a map that has been started.
func (c *client) words(items ...string) {
	for _, item := range items {
		c.out = redcon.AppendBulkString(c.out, item)
	}
}

// startMap begins a reply of so many names, each followed by its value.
func (c *client) startMap(pairs int) {
	if c.resp3 {
		c.out = fmt.Appendf(c.out, "%%%d\r\n", pairs)
	} else {
		c.out = redcon.AppendArray(c.out, 2*pairs)
	}
}
