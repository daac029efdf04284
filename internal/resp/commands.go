package resp

import (
	"strconv"
	"strings"
	"time"

	"github.com/tidwall/redcon"
)

// command is a row of the table that reading, checking and running a request go by.
type command struct {
	run         func(*client, *request) error // adds the reply, unless it fails
	needs       right
	least, most int  // arguments, without the name and any value
	writes      bool // the reply waits for a Sync
	value       int  // which argument, from 1, goes straight to the store
	digest      bool // and is hashed on the way
}

var commands = map[string]*command{
	"ping":    {run: (*client).ping, most: 1},
	"echo":    {run: (*client).ping, least: 1, most: 1},
	"time":    {run: (*client).time},
	"quit":    {run: (*client).quit},
	"hello":   {run: (*client).hello, most: 6},
	"client":  {run: (*client).introduce, least: 1, most: maxArgs},
	"command": {run: (*client).describe, most: maxArgs},
	"auth":    {run: (*client).auth, least: 1, most: 2},
	"select":  {run: (*client).choose, least: 1, most: 2},
	"nslist":  {run: (*client).nslist},
	"nsinfo":  {run: (*client).nsinfo, least: 1, most: 1},

	"get":     {run: (*client).get, needs: reading, least: 1, most: 1},
	"mget":    {run: (*client).mget, needs: reading, least: 1, most: maxArgs},
	"exists":  {run: (*client).exists, needs: reading, least: 1, most: maxArgs},
	"length":  {run: (*client).length, needs: reading, least: 1, most: 1},
	"keytime": {run: (*client).keytime, needs: reading, least: 1, most: 1},
	"check":   {run: (*client).check, needs: reading, least: 1, most: 1},
	"dbsize":  {run: (*client).dbsize, needs: reading},
	"scan":    {run: (*client).scan, needs: reading, most: 1},
	"scanx":   {run: (*client).scan, needs: reading, most: 1},
	"rscan":   {run: (*client).scan, needs: reading, most: 1},

	"set":   {run: (*client).set, needs: writing, least: 1, most: 4, writes: true, value: 2},
	"cset":  {run: (*client).cset, needs: writing, writes: true, value: 1, digest: true},
	"del":   {run: (*client).del, needs: writing, least: 1, most: maxArgs, writes: true},
	"flush": {run: (*client).empty, needs: writing, writes: true},

	"nsnew": {run: (*client).nsnew, needs: administering, least: 1, most: 1, writes: true},
	"nsset": {run: (*client).nsset, needs: administering, least: 3, most: 3, writes: true},
}

const errSyntax = reply("ERR syntax error")

func (c *client) ping(r *request) error {
	if len(r.args) == 0 {
		return c.status("PONG")
	}
	return c.bulk(r.args[0])
}

func (c *client) time(*request) error {
	now := time.Now()
	return c.list(strconv.FormatInt(now.Unix(), 10), strconv.Itoa(now.Nanosecond()/1000))
}

func (c *client) quit(*request) error {
	c.ending = errQuit
	return c.ok()
}

// hello is HELLO [2|3 [AUTH user password] [SETNAME name]].
func (c *client) hello(r *request) error {
	version, options := "2", r.args
	if len(options) > 0 {
		version, options = options[0], options[1:]
	} else if c.resp3 {
		version = "3"
	}
	if version != "2" && version != "3" {
		return reply("NOPROTO unsupported protocol version")
	}
	for len(options) > 0 {
		switch option := strings.ToLower(options[0]); {
		case option == "auth" && len(options) >= 3:
			if err := c.logIn(options[1], options[2]); err != nil {
				return err
			}
			options = options[3:]
		case option == "setname" && len(options) >= 2:
			options = options[2:]
		default:
			return errSyntax
		}
	}
	c.resp3 = version == "3"
	c.startMap(5)
	// Clients choose features by the version. This is Redis's first with HELLO.
	for _, word := range []string{"server", "qssfs", "version", "6.0.0", "mode", "standalone", "role", "master", "proto"} {
		c.out = redcon.AppendBulkString(c.out, word)
	}
	return c.number(int64(version[0] - '0'))
}

// introduce is CLIENT, as far as libraries send it to say who they are.
func (c *client) introduce(r *request) error {
	if sub := strings.ToLower(r.args[0]); sub != "setinfo" && sub != "setname" {
		return reply("ERR unknown subcommand; CLIENT takes SETINFO and SETNAME")
	}
	return c.ok()
}

// describe is COMMAND, which has nothing to tell: clients then go by what they know.
func (c *client) describe(r *request) error {
	if len(r.args) > 0 && strings.EqualFold(r.args[0], "docs") {
		c.startMap(0)
		return nil
	}
	return c.list()
}
