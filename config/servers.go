package config

import (
	"errors"
	"fmt"
	"math"
	"net"
	"strconv"
	"strings"
)

const loopback = "127.0.0.1"

// Address is where a server listens. Port 0 takes any free port.
type Address struct {
	Host string `toml:"host"`
	Port int    `toml:"port"`
}

// DefaultMetrics returns the settings of an empty [metrics] table.
func DefaultMetrics() *Address { return &Address{Host: loopback, Port: 9100} }

// String gives the form that net.Listen takes.
func (a Address) String() string {
	return net.JoinHostPort(strings.Trim(a.Host, "[]"), strconv.Itoa(a.Port))
}

func (a Address) validate(table string) error {
	if strings.Trim(a.Host, "[]") == "" { // net.Listen would take it for every interface
		return fmt.Errorf(`%s.host is empty; use %q for this machine or "0.0.0.0" for all`, table, loopback)
	}
	if a.Port < 0 || a.Port > math.MaxUint16 {
		return fmt.Errorf("%s.port is %d; it must be from 0 to %d", table, a.Port, math.MaxUint16)
	}
	return nil
}

// S3 is the [s3] table.
type S3 struct {
	Host      string   `toml:"host"`
	Port      int      `toml:"port"`
	AccessKey string   `toml:"access_key"`
	SecretKey string   `toml:"secret_key"`
	Region    string   `toml:"region"`
	TLSCert   string   `toml:"tls_cert"`
	TLSKey    string   `toml:"tls_key"`
	Metrics   *Address `toml:"metrics"` // read it through Config.MetricsAddress
}

// DefaultS3 returns the settings of an empty [s3] table.
func DefaultS3() *S3 { return &S3{Host: loopback, Port: 8014, Region: "us-east-1"} }

// Address returns where the server listens.
func (s *S3) Address() Address { return Address{s.Host, s.Port} }

// Validate checks that a server can start, once flags have had their say.
func (s *S3) Validate() error {
	switch {
	case s.AccessKey == "" || s.SecretKey == "":
		return errors.New("the S3 server needs keys: set access_key and secret_key under [s3], or give them as flags")
	case (s.TLSCert == "") != (s.TLSKey == ""):
		return errors.New("s3.tls_cert and s3.tls_key must be set together")
	}
	return s.Address().validate("s3")
}

// RESP is the [resp] table.
type RESP struct {
	Host          string `toml:"host"`
	Port          int    `toml:"port"`
	DataDir       string `toml:"data_dir"`
	AdminPassword string `toml:"admin_password"`
}

// DefaultRESP returns the settings of an empty [resp] table.
func DefaultRESP() *RESP { return &RESP{Host: loopback, Port: 6379} }

// Address returns where the server listens.
func (r *RESP) Address() Address { return Address{r.Host, r.Port} }

// Validate checks that a server can start, once flags have had their say.
func (r *RESP) Validate() error {
	if r.AdminPassword == "" {
		return errors.New("the RESP server needs a password: set admin_password under [resp], or give it as a flag")
	}
	return r.Address().validate("resp")
}
