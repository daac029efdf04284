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
	inMulti     bool // it is not refused after MULTI
}

var commands = map[string]*command{
	"ping":    {run: (*client).ping, most: 1},
	"echo":    {run: (*client).ping, least: 1, most: 1},
	"time":    {run: (*client).time},
	"quit":    {run: (*client).quit, inMulti: true},
	"hello":   {run: (*client).hello, most: 6},
	"client":  {run: (*client).introduce, least: 1, most: maxArgs},
	"command": {run: (*client).describe, most: maxArgs},
	"multi":   {run: (*client).multi},
	"exec":    {run: (*client).endMulti, inMulti: true},
	"discard": {run: (*client).endMulti, inMulti: true},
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

// multi begins a transaction that takes no command. Were MULTI itself refused, the
// commands that a client sends along with it would run, each on its own.
func (c *client) multi(*request) error {
	c.inMulti = true
	return c.ok()
}

// endMulti is EXEC and DISCARD.
func (c *client) endMulti(r *request) error {
	if !c.inMulti {
		return reply("ERR " + strings.ToUpper(r.name) + " without MULTI")
	}
	if c.inMulti = false; r.name == "exec" {
		return reply("EXECABORT there are no transactions here; nothing was done")
	}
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
	// Clients choose features by the version. This is Redis's first with HELLO.
	c.startMap(7)
	c.words("server", "qssfs", "version", "6.0.0", "proto")
	c.out = redcon.AppendInt(c.out, int64(version[0]-'0'))
	c.words("id")
	c.out = redcon.AppendInt(c.out, c.id)
	c.words("mode", "standalone", "role", "master", "modules")
	return c.list()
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
	} else if len(r.args) > 0 && strings.EqualFold(r.args[0], "count") {
		return c.number(0)
	}
	return c.list()
}
