package daemon

import (
	"cmp"
	"io/fs"
	"os"
	"sync"
	"time"

	"github.com/toolsidecar/toolsidecar/internal/server"
	"github.com/toolsidecar/toolsidecar/internal/statedir"
)

// A tokenFile is read again whenever it may have changed.
type tokenFile struct {
	path, token string
	// read describes the file that token came from. It is nil while a change could go unnoticed.
	read fs.FileInfo
}

// refresh keeps the last token while the file is missing or empty, as it is while it is rewritten.
func (f *tokenFile) refresh() {
	info, err := os.Stat(f.path)
	if err != nil || f.read != nil && os.SameFile(info, f.read) && info.ModTime().Equal(f.read.ModTime()) {
		return
	}
	token, err := statedir.ReadLine(f.path)
	if err != nil || token == "" {
		return
	}
	f.token, f.read = token, nil
	// A file that changed just now may change again within one tick of the file system's clock.
	if time.Since(info.ModTime()) > 2*time.Second {
		f.read = info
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
