package main

import (
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/qssfs/qssfs/internal/daemon"
)

func mountCommand() *cobra.Command {
	var (
		foreground, fake bool
		options          []string
		o                daemon.Options
	)
	cmd := &cobra.Command{
		Use:   "mount STORE MOUNTPOINT",
		Short: "Mount a store, creating it if need be",
		Long: `Mount a store, creating both directories if they are missing, and start each
server that is configured. The daemon goes to the background, and the command
returns once the mount is usable.

Options for -o are ro, allow_other, suid, dev, noexec, sync, config=FILE,
log=FILE, and those that are usual in fstab.

In the background, root's log is /var/log/qssfs/qssfs.log and another user's is
~/.local/state/qssfs/qssfs.log.`,
		Example: `  qssfs mount ./store ./mnt
  qssfs mount -o ro /srv/store /mnt/restore`,
		Args: takes(2, 2),
		RunE: func(cmd *cobra.Command, args []string) (err error) {
			if o.Parent = daemon.FindParent(); o.Parent == nil && !foreground && !fake {
				return daemon.Spawn(cmd.Context())
			}
			if err := applyMountOptions(cmd, &o, options); err != nil {
				return err
			}
			if o.Config, err = loadConfig(cmd); err != nil || fake {
				return err
			}
			o.Store, o.Mountpoint = args[0], args[1]
			return daemon.Run(cmd.Context(), o)
		},
	}
	cmd.Flags().BoolVarP(&foreground, "foreground", "f", false, "stay in the foreground, and log to standard error")
	cmd.Flags().StringArrayVarP(&options, "options", "o", nil, "mount `options`, separated by commas")
	cmd.Flags().BoolVar(&fake, "fake", false, "check the options and the configuration, and mount nothing")
	addDaemonFlags(cmd, &o)
	return cmd
}

func applyMountOptions(cmd *cobra.Command, o *daemon.Options, lists []string) (err error) {
	for option := range strings.SplitSeq(strings.Join(lists, ","), ",") {
		switch name, value, _ := strings.Cut(option, "="); {
		case name != "config" && name != "log" || value == "":
			err = o.Mount.Set(option)
		case !cmd.Flags().Changed(name):
			err = cmd.Flag(name).Value.Set(value)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func umountCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "umount MOUNTPOINT",
		Aliases: []string{"unmount"},
		Short:   "Unmount a store and wait for it to close",
		Long: `Unmount a store. Success means that everything is durable and the store is
closed. A mount that programs still use is left as it is.`,
		Example: "  qssfs umount ./mnt",
		Args:    takes(1, 1),
		RunE: func(cmd *cobra.Command, args []string) error {
			return daemon.Unmount(cmd.Context(), args[0], commandLog())
		},
	}
}

// fromMountHelper returns the program's arguments, translating the two ways in
// which mount(8) arrives here:
//
//	mount.qssfs STORE DIR [-sfnv] [-o OPTIONS] [-t TYPE]   (or mount.fuse.qssfs)
//	qssfs STORE DIR -o OPTIONS                             (from mount.fuse3)
//
// Nobody watches such a mount, so it creates no store.
func fromMountHelper(argv []string) []string {
	args := argv[1:]
	ours := strings.HasPrefix(filepath.Base(argv[0]), "mount.")
	generic := len(args) == 4 && filepath.IsAbs(args[0]) && args[2] == "-o"
	if len(args) < 2 || !ours && !generic {
		return args
	}
	translated := []string{"mount", "--no-create"}
	for i := 2; i < len(args); i++ {
		switch flag := args[i]; {
		case flag == "-o" && i+1 < len(args):
			i++
			options := strings.Split(args[i], ",")
			if !ours { // mount.fuse3 adds these two unasked
				options = slices.DeleteFunc(options, func(o string) bool { return o == "suid" || o == "dev" })
			}
			translated = append(translated, "-o", strings.Join(options, ","))
		case flag == "-t":
			i++
		case flag == "-f":
			translated = append(translated, "--fake")
		case flag != "-s" && flag != "-n" && flag != "-v":
			translated = append(translated, flag)
		}
	}
	return append(translated, "--", args[0], args[1])
}
