package resp

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
	"syscall"

	"github.com/qssfs/qssfs/internal/store"
)

// nslist names the namespaces that the connection may read.
func (c *client) nslist(*request) error {
	buckets, err := c.store.Buckets()
	if err != nil {
		return err
	}
	var names []string
	for _, name := range buckets {
		if _, err := c.open(name); err == nil {
			names = append(names, name)
		} else if !errors.Is(err, errNoAuth) && !missing(err) {
			return err
		}
	}
	return c.list(names...)
}

func yesNo(b bool) string {
	if b {
		return "yes"
	}
	return "no"
}

func (c *client) nsinfo(r *request) error {
	name := r.args[0]
	b, err := c.open(name)
	if err != nil {
		return err
	}
	keys, err := c.size(&b)
	if err == nil && !b.Counted && b.Root != 0 {
		var usage store.Usage
		usage, err = c.store.Usage(c.ctx, name, nil)
		b.Bytes = usage.LogicalBytes
	}
	if err != nil {
		return err
	}
	mode := "userkey"
	if b.ContentKeys {
		mode = "cas"
	}
	quoted := strconv.Quote(name) // a name may have a newline in it
	return c.bulk(fmt.Sprintf("# namespace\nname: %s\nentries: %d\npublic: %s\npassword: %s\n"+
		"data_size_bytes: %d\ndata_size_mb: %.2f\ndata_limits_bytes: %d\nmode: %s\nworm: %s\nlocked: %s\n",
		quoted[1:len(quoted)-1], keys, yesNo(b.Public), yesNo(len(b.Password) > 0),
		b.Bytes, float64(b.Bytes)/(1<<20), b.MaxSize, mode, yesNo(b.WriteOnce), yesNo(b.Locked)))
}

func (c *client) nsnew(r *request) error {
	if err := c.store.CreateRuledBucket(r.args[0]); store.Errno(err) == syscall.EEXIST {
		return reply("ERR the namespace exists already")
	} else if err != nil {
		return err
	}
	return c.ok()
}

// nsset is NSSET namespace property value.
func (c *client) nsset(r *request) error {
	name := r.args[0]
	change, err := c.setting(strings.ToLower(r.args[1]), r.args[2])
	if err == nil && name == defaultNamespace {
		_, err = c.makeDefault()
	}
	if err == nil {
		err = c.store.SetRules(c.ctx, name, change)
	}
	if err != nil {
		return err
	}
	return c.ok()
}

var switches = map[string]bool{"1": true, "yes": true, "true": true, "on": true, "0": false, "no": false, "false": false, "off": false}

// setting parses a property's value. No error repeats it, since it may be a password.
func (c *client) setting(property, value string) (change func(*store.Rules), err error) {
	on, isSwitch := switches[strings.ToLower(value)]
	if !isSwitch {
		err = reply("ERR " + property + " takes 1 or 0")
	}
	switch property {
	case "public":
		return func(r *store.Rules) { r.Public = on }, err
	case "worm":
		return func(r *store.Rules) { r.WriteOnce = on }, err
	case "lock":
		return func(r *store.Rules) { r.Locked = on }, err
	case "max_size", "maxsize":
		size, err := strconv.ParseUint(value, 10, 63)
		if err != nil {
			return nil, reply("ERR max_size takes a number of bytes, or 0 for no limit")
		}
		return func(r *store.Rules) { r.MaxSize = size }, nil
	case "key_mode":
		if value = strings.ToLower(value); value != "userkey" && value != "cas" {
			return nil, reply("ERR key_mode takes userkey or cas")
		}
		return func(r *store.Rules) { r.ContentKeys = value == "cas" }, nil
	case "password":
		switch value {
		case "":
			return nil, reply("ERR a password cannot be empty; * removes it")
		case "*":
			return func(r *store.Rules) { r.Password = nil }, nil
		}
		hash, err := c.passwords.hash(c.ctx, value)
		return func(r *store.Rules) { r.Password = hash }, err
	}
	return nil, reply("ERR unknown property; NSSET takes password, public, worm, lock, max_size and key_mode")
}
