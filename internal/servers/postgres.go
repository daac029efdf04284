package servers

import (
	"net"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/qssfs/qssfs/internal/need"
)

// Password is PostgreSQL's, for tests to look for in what is logged.
const Password = "0pen-5esame"

// Database is an empty schema of a test's own.
type Database struct {
	*Server
	schema string
}

// URL names the database as it is reached through addr.
func (d Database) URL(addr string) string {
	return "postgres://qssfs:" + Password + "@" + addr + "/postgres?sslmode=disable&search_path=" + d.schema
}

// SQL runs statements, and returns what psql prints.
func (d Database) SQL(t testing.TB, statements string) string {
	t.Helper()
	out, err := d.run(need.Program(t, "psql"), "-XAtq", "-c", "SET search_path = "+d.schema, "-c", statements,
		"postgres://qssfs:"+Password+"@"+d.Addr+"/postgres")
	check(t, err)
	return out
}

// Postgres returns a new database.
func Postgres(t testing.TB) Database {
	t.Helper()
	initdb, postgres, isReady := need.Program(t, "initdb"), need.Program(t, "postgres"), need.Program(t, "pg_isready")
	server, schema := shared(t, "postgres", func(s *Server) {
		if os.Geteuid() == 0 { // which PostgreSQL refuses to be
			const nobody = 65534
			s.user = &syscall.Credential{Uid: nobody, Gid: nobody}
			check(t, os.Chown(s.dir, nobody, nobody))
		}
		host, port, err := net.SplitHostPort(s.Addr)
		check(t, err)
		s.crash = syscall.SIGQUIT
		s.argv = []string{postgres, "-D", "data", "-h", host, "-p", port, "-k", ""}
		s.ready = func() error { _, err := s.run(isReady, "-h", host, "-p", port, "-U", "qssfs"); return err }
		check(t, os.WriteFile(filepath.Join(s.dir, "password"), []byte(Password), 0o644))
		_, err = s.run(initdb, "-D", "data", "-U", "qssfs", "--pwfile=password", "-A", "scram-sha-256", "--no-sync", "--no-locale")
		check(t, err)
		s.Start(t)
	})
	d := Database{server, schema}
	d.SQL(t, "CREATE SCHEMA "+schema)
	return d
}
