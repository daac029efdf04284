package meta

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/qssfs/qssfs/internal/codec"
	"github.com/qssfs/qssfs/internal/outage"
)

// PostgresOptions says how to reach the shared backend.
type PostgresOptions struct {
	URL string
	// Name stands for the URL in messages, and so holds no credentials.
	Name          string
	CacheBytes    int64
	OutageTimeout time.Duration
	Log           *slog.Logger
}

// ErrNoTables says that a database has never held a store.
var ErrNoTables = errors.New("holds no qssfs store")

// pgSession is run on each new connection, since a pooler refuses these as startup
// parameters. It passes over those that the server is too old for.
const pgSession = `
	SELECT set_config(name, value, false) FROM (VALUES
		-- Fencing relies on an UPDATE seeing the row that it waited for.
		('default_transaction_isolation', 'read committed'),
		-- Snapshots stay open, and we time our own calls.
		('idle_in_transaction_session_timeout', '0'), ('transaction_timeout', '0'),
		('statement_timeout', '0'), ('lock_timeout', '0'),
		-- The snapshot of a machine that is lost holds back vacuuming until this ends it.
		('tcp_keepalives_idle', '300'),
		-- Every query goes by the key's index, whatever the statistics of a young table say.
		('enable_seqscan', 'off'), ('enable_bitmapscan', 'off'), ('enable_sort', 'off'),
		('jit', 'off'), ('plan_cache_mode', 'force_generic_plan')
	) AS wanted (name, value) WHERE current_setting(name, true) IS NOT NULL`

// pgServer is the connections to one database.
type pgServer struct {
	opt PostgresOptions
	// Each snapshot keeps a connection, while its user waits for other calls. So they
	// have a pool of their own, which only the server bounds.
	calls, snapshots *pgxpool.Pool
	service          outage.Service
	ctx              context.Context // ends at Close
	cancel           context.CancelFunc
}

func dialPostgres(opt PostgresOptions, writer bool) (*pgServer, error) {
	if opt.Log == nil {
		opt.Log = slog.New(slog.DiscardHandler)
	}
	cfg, err := poolConfig(opt.URL, writer)
	if err != nil {
		return nil, err
	}
	unbounded := cfg.Copy()
	unbounded.MaxConns = 1 << 16
	s := &pgServer{opt: opt}
	s.service = outage.Service{Name: opt.Name, Timeout: opt.OutageTimeout, Transient: pgTransient, Log: opt.Log}
	s.ctx, s.cancel = context.WithCancel(context.Background())
	if s.calls, err = pgxpool.NewWithConfig(s.ctx, cfg); err == nil {
		s.snapshots, err = pgxpool.NewWithConfig(s.ctx, unbounded)
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %s", opt.Name, err.Error())
	}
	// A wrong address or password is reported at once, and not waited out.
	first := s.snapshots
	if writer {
		first = s.calls
	}
	conn, err := first.Acquire(s.ctx)
	if err != nil {
		s.close()
		return nil, fmt.Errorf("cannot connect to %s: %s", opt.Name, strings.Join(strings.Fields(err.Error()), " "))
	}
	conn.Release()
	return s, nil
}

func poolConfig(url string, writer bool) (*pgxpool.Config, error) {
	cfg, err := pgxpool.ParseConfig(url)
	// The parser's complaint, or a part that it misplaced, may quote the password.
	if err != nil || strings.Contains(cfg.ConnConfig.Database+cfg.ConnConfig.Host, "@") {
		return nil, errors.New("store.metadata_db is not a usable PostgreSQL URL; check its parameters, and percent-encode the password")
	}
	conn := cfg.ConnConfig
	conn.RuntimeParams["application_name"] = "qssfs"
	// Rows are taken as they come, which some other modes ask for as text.
	conn.DefaultQueryExecMode, conn.StatementCacheCapacity = pgx.QueryExecModeCacheStatement, 64
	if conn.ConnectTimeout == 0 {
		conn.ConnectTimeout = 10 * time.Second
	}
	if writer { // which must wait for a standby's promotion, and not read its older rows
		conn.ValidateConnect = pgconn.ValidateConnectTargetSessionAttrsReadWrite
	}
	conn.AfterConnect = func(ctx context.Context, conn *pgconn.PgConn) error { return conn.Exec(ctx, pgSession).Close() }
	cfg.MaxConns = max(cfg.MaxConns, 16)
	cfg.ShouldPing = func(context.Context, pgxpool.ShouldPingParams) bool { return false } // a retry finds out
	return cfg, nil
}

func (s *pgServer) close() {
	s.cancel()
	s.calls.Close()
	s.snapshots.Close()
}

func pgCode(err error) string {
	if e, ok := errors.AsType[*pgconn.PgError](err); ok {
		return e.Code
	}
	return ""
}

// pgTransient follows PostgreSQL's classes of error: connection, rollback,
// resources, operator, system, and a server that has turned read-only.
func pgTransient(err error) bool {
	code := pgCode(err)
	if code == "" {
		return !errors.Is(err, ErrLeaseLost) && !errors.Is(err, ErrMoved) && !errors.Is(err, pgx.ErrNoRows)
	}
	return slices.Contains([]string{"08", "40", "53", "57", "58"}, code[:min(len(code), 2)]) || code == "25006"
}

// do runs an attempt until the server answers it.
func (s *pgServer) do(attempt func(context.Context) error) error {
	err := s.service.Do(s.ctx, func(ctx context.Context, _ func()) error {
		err := attempt(ctx)
		if err != nil && pgTransient(err) {
			// The idle connections lead to the same place, and each would cost a try.
			s.calls.Reset()
			s.snapshots.Reset()
		}
		return err
	})
	switch code := pgCode(err); {
	case code == "42P01":
		return fmt.Errorf("%s %w", s.opt.Name, ErrNoTables)
	case code == "XX001" || code == "XX002" || errors.Is(err, pgx.ErrNoRows):
		return codec.Corruptf("%s: %v", s.opt.Name, err)
	case code != "":
		return fmt.Errorf("%s: %w", s.opt.Name, err)
	}
	return err
}
