package sidecartest

import (
	"context"
	"crypto/rand"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/toolsidecar/toolsidecar/internal/config"
	"github.com/toolsidecar/toolsidecar/internal/daemon"
)

// PostgresVariable may hold a server's URL, which makes Start put each sidecar on a new schema there.
const PostgresVariable = "SIDECAR_TEST_POSTGRES"

// Postgres is a real PostgreSQL server in a temporary folder, on loopback.
type Postgres struct {
	URL, Password string

	t        testing.TB
	bin, dir string
	port     int
	server   *exec.Cmd
}

// StartPostgres starts a server, which stops when the test ends.
func StartPostgres(t testing.TB) *Postgres {
	t.Helper()
	p := &Postgres{t: t, dir: ShortDir(t), Password: rand.Text()}
	if debian, _ := filepath.Glob("/usr/lib/postgresql/*/bin/initdb"); len(debian) > 0 {
		p.bin = filepath.Dir(debian[len(debian)-1])
	} else {
		p.bin = filepath.Dir(Program(t, "initdb"))
	}
	l, err := new(net.ListenConfig).Listen(context.Background(), "tcp", "127.0.0.1:0")
	Must(t, err)
	p.port = l.Addr().(*net.TCPAddr).Port
	l.Close()
	p.URL = fmt.Sprintf("postgres://sidecar:%s@127.0.0.1:%d/postgres?sslmode=disable", p.Password, p.port)
	Must(t, os.WriteFile(filepath.Join(p.dir, "password"), []byte(p.Password), 0o644))
	if os.Geteuid() == 0 {
		Must(t, os.Chown(p.dir, nobody, nobody))
	}
	if out, err := p.command("initdb", "-D", "data", "-U", "sidecar", "--pwfile=password", "-A", "scram-sha-256", "-E", "UTF8", "--no-locale", "--no-sync").CombinedOutput(); err != nil {
		t.Fatalf("initdb: %v\n%s", err, out)
	}
	p.Start()
	t.Cleanup(p.Stop)
	return p
}

const nobody = 65534

func (p *Postgres) command(name string, args ...string) *exec.Cmd {
	cmd := exec.Command(filepath.Join(p.bin, name), args...) //nolint:noctx // Stop ends the server.
	if cmd.Dir = p.dir; os.Geteuid() == 0 {
		// PostgreSQL refuses to run as root.
		cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: nobody, Gid: nobody}}
	}
	return cmd
}

// Start starts the server again after Stop, and waits until it answers.
func (p *Postgres) Start() {
	p.t.Helper()
	p.server = p.command("postgres", "-D", "data", "-h", "127.0.0.1", "-p", fmt.Sprint(p.port), "-k", "")
	Must(p.t, p.server.Start())
	Eventually(p.t, "PostgreSQL answers", func() bool { return SQL(p.URL, "SELECT 1") == nil })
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
