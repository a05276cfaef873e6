package sidecartest

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/toolsidecar/toolsidecar/internal/app/config"
	"github.com/toolsidecar/toolsidecar/internal/app/daemon"
)

// PostgresVariable may hold a server's URL, which makes Start put each sidecar on a new schema there.
const PostgresVariable = "SIDECAR_TEST_POSTGRES"

// ServerVariable may hold the URL of a server that a whole test run shares. ./withpostgres sets it.
const ServerVariable = "SIDECAR_TEST_POSTGRES_SERVER"

// Database returns the URL of an empty database: on the test run's server, or else on one of its own.
func Database(t testing.TB) string {
	t.Helper()
	NotQuick(t, "needs PostgreSQL")
	server := os.Getenv(ServerVariable)
	if server == "" {
		return StartPostgres(t).URL
	}
	name := "d" + strings.ToLower(rand.Text())
	Must(t, SQL(server, "CREATE DATABASE "+name))
	return strings.Replace(server, "/postgres?", "/"+name+"?", 1)
}

// Postgres is a real PostgreSQL server in a temporary folder, on loopback.
type Postgres struct {
	URL, Password string

	t        testing.TB
	bin, dir string
	port     int
	server   *exec.Cmd
}

// ErrNoPostgres says that this machine has no PostgreSQL.
var ErrNoPostgres = errors.New("PostgreSQL's initdb is not installed")

// StartPostgres starts a server for a test that stops it. Any other test calls Database.
func StartPostgres(t testing.TB) *Postgres {
	t.Helper()
	NotQuick(t, "needs PostgreSQL")
	p, err := NewPostgres(ShortDir(t))
	if errors.Is(err, ErrNoPostgres) {
		Skip(t, "%v", err)
	}
	Must(t, err)
	p.t = t
	t.Cleanup(p.Stop)
	return p
}

// NewPostgres starts a server in an empty folder. The caller must stop it.
func NewPostgres(dir string) (*Postgres, error) {
	initdb, err := exec.LookPath("initdb")
	if debian, _ := filepath.Glob("/usr/lib/postgresql/*/bin/initdb"); len(debian) > 0 {
		initdb = debian[len(debian)-1]
	} else if err != nil {
		return nil, ErrNoPostgres
	}
	l, err := new(net.ListenConfig).Listen(context.Background(), "tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	p := &Postgres{bin: filepath.Dir(initdb), dir: dir, port: l.Addr().(*net.TCPAddr).Port, Password: rand.Text()}
	l.Close()
	p.URL = fmt.Sprintf("postgres://sidecar:%s@127.0.0.1:%d/postgres?sslmode=disable", p.Password, p.port)
	if err := os.WriteFile(filepath.Join(dir, "password"), []byte(p.Password), 0o644); err != nil {
		return nil, err
	}
	if os.Geteuid() == 0 {
		if err := os.Chown(dir, nobody, nobody); err != nil {
			return nil, err
		}
	}
	out, err := p.command("initdb", "-D", "data", "-U", "sidecar", "--pwfile=password", "-A", "scram-sha-256", "-E", "UTF8", "--no-locale", "--no-sync").CombinedOutput()
	if err != nil {
		return nil, fmt.Errorf("initdb: %w\n%s", err, out)
	}
	return p, p.start()
}

const nobody = 65534

func (p *Postgres) command(name string, args ...string) *exec.Cmd {
	cmd := exec.Command(filepath.Join(p.bin, name), args...) //nolint:noctx // Stop ends the server.
	cmd.Dir = p.dir
	if os.Geteuid() == 0 {
		// PostgreSQL refuses to run as root.
		cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: nobody, Gid: nobody}}
	}
	return cmd
}

// Start starts the server again after Stop, and waits until it answers.
func (p *Postgres) Start() {
	p.t.Helper()
	Must(p.t, p.start())
}

func (p *Postgres) start() error {
	p.server = p.command("postgres", "-D", "data", "-h", "127.0.0.1", "-p", fmt.Sprint(p.port), "-k", "", "-N", "300")
	if err := p.server.Start(); err != nil {
		return err
	}
	for deadline := time.Now().Add(Patience); SQL(p.URL, "SELECT 1") != nil; time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			p.Stop()
			return errors.New("gave up waiting until PostgreSQL answers")
		}
	}
	return nil
}

// Stop ends the server as a crash would: with no checkpoint, and no word to its clients.
func (p *Postgres) Stop() {
	if p.server != nil {
		_ = p.server.Process.Signal(syscall.SIGQUIT)
		_ = p.server.Wait()
		p.server = nil
	}
}

// SQL runs statements on the server at the URL.
func SQL(url, statement string) error {
	ctx := context.Background()
	conn, err := pgx.Connect(ctx, url)
	if err != nil {
		return err
	}
	defer conn.Close(ctx)
	_, err = conn.Exec(ctx, statement)
	return err
}

// NewSchema makes an empty schema on the server, and returns the URL of a store in it.
func NewSchema(t testing.TB, server string) string {
	t.Helper()
	name := "s" + strings.ToLower(rand.Text())
	Must(t, SQL(server, "CREATE SCHEMA "+name))
	return server + "&search_path=" + name
}

// OnPostgres puts the sidecar's store at the URL, whatever its config says.
func OnPostgres(url string) Option {
	return func(s *Sidecar) {
		With(func(o *daemon.Options) {
			o.EditConfig = func(c *config.Config) { Must(s.t, c.Store.URL.UnmarshalText([]byte(url))) }
		})(s)
	}
}
