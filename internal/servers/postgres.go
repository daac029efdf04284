package servers

import (
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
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

// Pooler starts PgBouncer before the database, in session mode, and returns its URL.
func (d Database) Pooler(t testing.TB) string {
	t.Helper()
	s := &Server{Addr: freeAddr(t), dir: d.dir, user: d.user, crash: syscall.SIGKILL}
	s.argv = []string{need.Program(t, "pgbouncer"), "pooler.ini"}
	s.ready = func() error {
		conn, err := net.Dial("tcp", s.Addr)
		if err != nil {
			return err
		}
		return conn.Close()
	}
	port := func(addr string) string { return addr[strings.LastIndex(addr, ":")+1:] }
	settings := fmt.Sprintf(`[databases]
pooled = host=127.0.0.1 port=%s dbname=postgres user=qssfs password=%s connect_query='SET search_path = %s'
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = %s
unix_socket_dir =
auth_type = any
server_reset_query = DEALLOCATE ALL
`, port(d.Addr), Password, d.schema, port(s.Addr))
	check(t, os.WriteFile(filepath.Join(s.dir, "pooler.ini"), []byte(settings), 0o644))
	s.Start(t)
	t.Cleanup(s.Crash)
	return "postgres://qssfs@" + s.Addr + "/pooled?sslmode=disable"
}
