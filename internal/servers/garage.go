package servers

import (
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/qssfs/qssfs/internal/need"
)

// Garage's keys, for tests to look for in what is logged.
const (
	AccessKey = "GK0123456789abcdef01234567"
	SecretKey = "5ec2e75ec2e75ec2e75ec2e75ec2e75ec2e75ec2e75ec2e75ec2e75ec2e75ec2"
)

// Bucket is an empty prefix of a test's own.
type Bucket struct {
	*Server
	URL string
}

const garageConfig = `
metadata_dir = "meta"
data_dir = "data"
db_engine = "sqlite"
replication_factor = 1
compression_level = "none"
rpc_bind_addr = %[1]q
rpc_public_addr = %[1]q
rpc_secret = %[2]q
[s3_api]
s3_region = "us-east-1"
api_bind_addr = %[3]q
`

// S3 returns a new prefix on Garage, whose keys it puts in the environment.
func S3(t testing.TB) Bucket {
	t.Helper()
	garage := need.Program(t, "garage")
	server, prefix := shared(t, "garage", func(s *Server) {
		admin := func(args ...string) string {
			out, err := s.run(append([]string{garage, "-c", "garage.toml"}, args...)...)
			check(t, err)
			return out
		}
		s.crash = syscall.SIGKILL
		s.argv = []string{garage, "-c", "garage.toml", "server"}
		s.ready = func() error {
			conn, err := net.Dial("tcp", s.Addr)
			if err != nil {
				return err
			}
			_, err = s.run(garage, "-c", "garage.toml", "status")
			return errors.Join(err, conn.Close())
		}
		config := fmt.Sprintf(garageConfig, freeAddr(t), strings.Repeat("ab", 32), s.Addr)
		check(t, os.WriteFile(filepath.Join(s.dir, "garage.toml"), []byte(config), 0o600))
		s.Start(t)
		admin("layout", "assign", "-z", "here", "-c", "100G", admin("node", "id", "-q")[:16])
		admin("layout", "apply", "--version", "1")
		admin("key", "import", "--yes", AccessKey, SecretKey)
		admin("bucket", "create", "packs")
		admin("bucket", "allow", "--read", "--write", "--key", AccessKey, "packs")
		check(t, errors.Join(os.Setenv("AWS_ACCESS_KEY_ID", AccessKey), os.Setenv("AWS_SECRET_ACCESS_KEY", SecretKey),
			os.Setenv("AWS_REGION", "us-east-1"), os.Unsetenv("AWS_SESSION_TOKEN")))
	})
	return Bucket{server, "s3://packs/" + prefix}
}
