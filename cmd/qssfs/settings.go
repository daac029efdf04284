package main

import (
	"cmp"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/qssfs/qssfs/config"
	"github.com/qssfs/qssfs/internal/daemon"
)

// settingFlags returns the flags that override the file, bound to c. It fills in
// the tables that c lacks.
func settingFlags(c *config.Config) *pflag.FlagSet {
	c.Metrics = cmp.Or(c.MetricsAddress(), config.DefaultMetrics())
	c.S3 = cmp.Or(c.S3, config.DefaultS3())
	c.RESP = cmp.Or(c.RESP, config.DefaultRESP())

	flags := pflag.NewFlagSet("", pflag.ContinueOnError)
	text := func(p *string, name, usage string) { flags.StringVar(p, name, *p, usage) }
	number := func(p *int, name, usage string) { flags.IntVar(p, name, *p, usage) }
	flags.TextVar(&c.Store.Durability, "durability", c.Store.Durability, "the `way` to flush: fsync, fdatasync, or buffer (never; for scratch data)")
	flags.TextVar(&c.Store.CacheSize, "cache-size", c.Store.CacheSize, "the `size` of all caches in memory")
	flags.BoolVar(&c.Store.VerifyOnRead, "verify-on-read", c.Store.VerifyOnRead, "hash each block that is read from storage")
	number(&c.Store.InlineMetadataSize, "inline-metadata-size", "keep a file inside its record if both fit in these `bytes`")
	number(&c.Store.Hash.Width, "hash-width", "the `bytes` in a new store's block ids: 32, or 16 for writers who trust each other")
	text(&c.S3.Host, "s3-host", "serve S3 on this `host`")
	number(&c.S3.Port, "s3-port", "serve S3 on this `port`")
	text(&c.S3.AccessKey, "s3-access-key", "the S3 access `key`")
	text(&c.S3.SecretKey, "s3-secret-key", "the S3 secret `key`; other users can see flags, so prefer the file")
	text(&c.RESP.Host, "resp-host", "serve RESP on this `host`")
	number(&c.RESP.Port, "resp-port", "serve RESP on this `port`")
	text(&c.RESP.AdminPassword, "resp-admin-password", "the RESP administrator's `password`; other users can see flags, so prefer the file")
	text(&c.Metrics.Host, "metrics-host", "serve Prometheus metrics on this `host`")
	number(&c.Metrics.Port, "metrics-port", "serve Prometheus metrics on this `port`")
	return flags
}

// addDaemonFlags adds the flags that mount and serve share.
func addDaemonFlags(cmd *cobra.Command, o *daemon.Options) {
	cmd.Flags().StringVar(&o.LogFile, "log", "", "append the log to this `file`")
	cmd.Flags().BoolVar(&o.NoCreate, "no-create", false, "fail if the store is missing, as when its disk is not mounted")
	cmd.Flags().AddFlagSet(settingFlags(new(config.Default())))
}

// loadConfig reads the file and lays over it the flags that were given. A server
// is on if the file has its table or one of its flags was given.
func loadConfig(cmd *cobra.Command) (config.Config, error) {
	c, err := config.Load(cmd.Flag("config").Value.String())
	if err != nil {
		return c, err
	}
	on := map[string]bool{"s3": c.S3 != nil, "resp": c.RESP != nil, "metrics": c.MetricsAddress() != nil}
	settings := settingFlags(&c)
	cmd.Flags().Visit(func(given *pflag.Flag) {
		if settings.Lookup(given.Name) != nil {
			err = cmp.Or(err, settings.Set(given.Name, given.Value.String()))
			server, _, _ := strings.Cut(given.Name, "-")
			on[server] = true
		}
	})
	c.Store.Hash.Set = c.Store.Hash.Set || settings.Changed("hash-width")
	if !on["s3"] {
		c.S3 = nil
	}
	if !on["resp"] {
		c.RESP = nil
	}
	if !on["metrics"] {
		c.Metrics = nil
	}
	return c, cmp.Or(err, c.Validate())
}
