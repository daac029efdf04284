package fusefs

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// MountOptions is what -o asked of the kernel. The zero value is rw, nosuid
// and nodev.
type MountOptions struct {
	changed    uintptr // the flags that differ from defaultMountFlags
	allowOther bool
}

const defaultMountFlags = unix.MS_NOSUID | unix.MS_NODEV

// mountFlags holds the options that set and clear each flag of mount(2).
var mountFlags = []struct {
	set, clear string
	bit        uintptr
}{
	{"ro", "rw", unix.MS_RDONLY},
	{"nosuid", "suid", unix.MS_NOSUID},
	{"nodev", "dev", unix.MS_NODEV},
	{"noexec", "exec", unix.MS_NOEXEC},
	{"sync", "async", unix.MS_SYNCHRONOUS},
	{"noatime", "atime", unix.MS_NOATIME},
}

// inertMountOptions are addressed to mount(8) or systemd, or ask for what holds
// anyway: reading never writes a time.
var inertMountOptions = []string{
	"", "defaults", "auto", "noauto", "nofail", "_netdev", "comment",
	"user", "users", "nouser", "owner", "group", "default_permissions",
	"relatime", "norelatime", "nodiratime", "nostrictatime", "lazytime", "nolazytime",
}

// Set applies one option. A later one overrides an earlier.
func (o *MountOptions) Set(option string) error {
	if option == "allow_suid" || option == "allow_dev" { // mount(8) keeps suid and dev from a helper
		option = strings.TrimPrefix(option, "allow_")
	}
	for _, f := range mountFlags {
		switch option {
		case f.set:
			o.changed = (o.flags() | f.bit) ^ defaultMountFlags
			return nil
		case f.clear:
			o.changed = (o.flags() &^ f.bit) ^ defaultMountFlags
			return nil
		}
	}
	name, _, _ := strings.Cut(option, "=")
	switch {
	case option == "allow_other":
		o.allowOther = true
	case option == "remount":
		return errors.New("a mount cannot change its options; unmount it and mount it again")
	case slices.Contains(inertMountOptions, name), strings.HasPrefix(name, "x-"), strings.HasPrefix(name, "X-"):
	default:
		return fmt.Errorf("unknown mount option %q", option)
	}
	return nil
}

// ReadOnly reports whether ro is in force.
func (o MountOptions) ReadOnly() bool { return o.flags()&unix.MS_RDONLY != 0 }

func (o MountOptions) flags() uintptr { return defaultMountFlags ^ o.changed }

// flagNames spells the flags as fusermount3 takes them.
func (o MountOptions) flagNames() []string {
	var names []string
	for _, f := range mountFlags {
		if o.flags()&f.bit != 0 {
			names = append(names, f.set)
		} else {
			names = append(names, f.clear)
		}
	}
	return names
}

// forFuse spells the options that the kernel's FUSE driver reads itself.
func (o MountOptions) forFuse() string {
	options := "default_permissions,max_read=1048576"
	if o.allowOther {
		options += ",allow_other"
	}
	return options
}
