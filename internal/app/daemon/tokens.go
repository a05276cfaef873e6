package daemon

import (
	"cmp"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/toolsidecar/toolsidecar/internal/serve/server"
	"github.com/toolsidecar/toolsidecar/internal/store/statedir"
)

// A tokenFile is read again whenever it may have changed.
type tokenFile struct {
	path, token string
	// read describes the file that token came from. It is zero while a change could go unnoticed.
	read version
}

// A version changes when a file is written, replaced, moved or removed.
type version struct {
	inode, links uint64
	changed      unix.Timespec
}

func (f *tokenFile) version() (version, error) {
	var info unix.Stat_t
	err := unix.Stat(f.path, &info)
	return version{info.Ino, uint64(info.Nlink), info.Ctim}, err //nolint:unconvert // Its type differs between systems.
}

// stable reports whether a further change would show. Within one tick of the file system's clock it would not.
func (v version) stable() bool {
	tick := 50 * time.Millisecond
	if v.changed.Nsec == 0 {
		tick = 2 * time.Second
	}
	return time.Since(time.Unix(v.changed.Unix())) > tick
}

// refresh keeps the last token while the file is missing or empty, as it is while it is rewritten.
func (f *tokenFile) refresh() {
	now, err := f.version()
	if err == nil && now == f.read {
		return
	}
	f.read = version{}
	token, _ := statedir.ReadLine(f.path)
	if err != nil || token == "" {
		return
	}
	f.token = token
	if now.stable() {
		f.read = now
	}
}

// followTokens makes a rotated token file count from the next request on.
func (d *Daemon) followTokens() error {
	agent := tokenFile{path: cmp.Or(d.options.AgentTokenFile, d.Dir.Path(statedir.AgentToken)), token: d.Tokens.Agent}
	operator := tokenFile{path: cmp.Or(d.options.OperatorTokenFile, d.Dir.Path(statedir.OperatorToken)), token: d.Tokens.Operator}
	inForce, seen := d.Tokens, d.Tokens
	var mu sync.Mutex
	d.Tokens.Latest = func() server.Tokens {
		mu.Lock()
		defer mu.Unlock()
		agent.refresh()
		operator.refresh()
		if agent.token == seen.Agent && operator.token == seen.Operator {
			return inForce
		}
		seen = server.Tokens{Agent: agent.token, Operator: operator.token}
		d.secrets.Add(seen.Agent, seen.Operator)
		if seen.Agent == seen.Operator {
			d.log.Warn("the token files now hold the same token, so the earlier tokens stay in force; give each role its own")
			return inForce
		}
		d.log.Info("a rotated token is in force")
		inForce = seen
		return inForce
	}
	return nil
}
