// Package daemon puts a running sidecar together from the other packages, and takes it apart again.
package daemon

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/toolsidecar/toolsidecar/internal/app/config"
	"github.com/toolsidecar/toolsidecar/internal/catalog"
	"github.com/toolsidecar/toolsidecar/internal/guard/egress"
	"github.com/toolsidecar/toolsidecar/internal/guard/sandbox"
	"github.com/toolsidecar/toolsidecar/internal/guard/secret"
	"github.com/toolsidecar/toolsidecar/internal/interceptor"
	"github.com/toolsidecar/toolsidecar/internal/operator"
	"github.com/toolsidecar/toolsidecar/internal/parse/envelope"
	"github.com/toolsidecar/toolsidecar/internal/serve/server"
	"github.com/toolsidecar/toolsidecar/internal/store"
	"github.com/toolsidecar/toolsidecar/internal/store/statedir"
	"github.com/toolsidecar/toolsidecar/internal/tool"
	"github.com/toolsidecar/toolsidecar/internal/tools/build"
	"github.com/toolsidecar/toolsidecar/internal/tools/hosted"
	"github.com/toolsidecar/toolsidecar/internal/tools/shell"
	"github.com/toolsidecar/toolsidecar/internal/tools/undo"
	"github.com/toolsidecar/toolsidecar/internal/tools/wasm"
)

// Options are the flags of `sidecar serve`, and what a test replaces.
type Options struct {
	ConfigFile, Workspace, StateDir   string
	AgentTokenFile, OperatorTokenFile string
	Listen                            []string
	HTTP                              string
	TLS                               server.TLSFiles
	// ForOneAgent says that the program which starts the sidecar has yet to offer its functions. The warning
	// for rules that name no tool then waits for the first call.
	ForOneAgent bool

	Log *slog.Logger
	// Now is the clock for records, rates, breakers and expiry, and After the one for backoff and
	// approval waits. Nil means the real one.
	Now   func() time.Time
	After func(time.Duration) (passed <-chan struct{}, stop func())
	// EditConfig changes the config each time that it has been read.
	EditConfig func(*config.Config)
	// Tools are offered beside the built-in ones.
	Tools []tool.Tool
	// Network is what the address guard resolves and dials with. The zero value is the real one.
	Network egress.Network
	// Probe finds the sandbox's tier. Nil means sandbox.Probe.
	Probe func(mode sandbox.Tier, dir string) sandbox.Status
}

// Daemon is a running sidecar.
type Daemon struct {
	// Addresses are those that it listens on, the state folder's socket first.
	Addresses []string
	// URL is the base of the --http address, or empty.
	URL       string
	Workspace string
	Dir       statedir.Dir
	Tokens    server.Tokens
	Store     *store.Store
	Sandbox   *sandbox.Sandbox
	History   *undo.History
	Builder   *build.Builder
	WASM      *wasm.Manager

	options   Options
	log       *slog.Logger
	config    *config.Config
	secrets   *secret.Set
	guard     *egress.Guard
	commands  *shell.Shell
	approvers approverTokens
	catalog   *catalog.Catalog
	chain     *interceptor.Chain
	operator  *operator.Service
	// handlers is filled in step by step, and the server is made of it last.
	handlers     server.Options
	server       *server.Server
	mux          *http.ServeMux
	httpListener net.Listener
	// life ends once the last call has its result. Work in the background ends with it.
	life    context.Context
	end     context.CancelFunc
	workers sync.WaitGroup
	closers []func() error
	// firstCall is closed when the first call arrives. It is nil if nothing waits for that.
	firstCall chan struct{}
	// onReload holds what else takes up a reloaded config.
	onReload []func(*config.Config)
}

// Start returns once the sidecar listens. Health turns to SERVING when its MCP servers have started.
func Start(ctx context.Context, o Options) (*Daemon, error) {
	if o.Now == nil {
		o.Now = time.Now
	}
	if o.After == nil {
		o.After = after
	}
	d := &Daemon{options: o, log: o.Log}
	d.life, d.end = context.WithCancel(context.WithoutCancel(ctx))
	for _, step := range []func() error{
		d.readConfig,      // first, so that a broken config touches no state
		d.takeState,       // locks the folder before anything is written to it, and reads the tokens
		d.loadSecrets,     // before any step hands the logger on, so that all logs are redacted
		d.followTokens,    // after the secrets, to which it adds, and before any step hands the tokens on
		d.followApprovers, // after the tokens, which theirs must differ from
		d.raiseGuard,      // before the tools that dial
		d.openStore,       // before the chain, so that it closes after the last call
		d.listenHTTP,      // before the steps that add routes, which need its URL
		d.linkChain,       // makes the catalog in which the next steps register
		d.openHistory,     // before the sandbox, so that it closes after the last command
		d.addShellTools,   // makes the sandbox, which the file, WASM and build tools use
		d.addFileTools,
		d.addRemoteTrigger,
		d.addScripts,
		d.addWASMTools, // before the builder, which installs them
		d.addBuilder,
		d.startMCPServers,
		d.startAPIs,
		d.loadWASMTools, // after every other source, so that no file can take a name from one
		d.reviewPolicy,  // after every source, since it looks for rules that name no tool
		d.addConsole,    // after the builder, whose builds it shows
		d.startWebhook,  // after the console, to which its events link
		d.serve,         // once all handlers are there
		d.watchHealth,
		d.verifyUnknowns,
		d.serveHTTP, // last, since /healthz asks the gRPC server
	} {
		if err := step(); err != nil {
			return nil, errors.Join(err, d.close())
		}
	}
	return d, nil
}

func after(d time.Duration) (passed <-chan struct{}, stop func()) {
	done := make(chan struct{})
	timer := time.AfterFunc(d, func() { close(done) })
	return done, func() { timer.Stop() }
}

// onClose adds something to do at the end. The last that was added is done first.
func (d *Daemon) onClose(f func() error) { d.closers = append(d.closers, f) }

func (d *Daemon) readConfig() (err error) {
	if d.Workspace, err = statedir.Workspace(d.options.Workspace); err != nil {
		return err
	}
	d.config, err = d.loadConfig()
	return err
}

func (d *Daemon) loadConfig() (*config.Config, error) {
	c, warnings, err := config.Load(d.options.ConfigFile)
	for _, warning := range warnings {
		d.log.Warn(warning)
	}
	if err == nil && d.options.EditConfig != nil {
		d.options.EditConfig(c)
	}
	if err == nil {
		err = c.Chain.Approval.Webhook.Ready()
	}
	return c, err
}

func (d *Daemon) takeState() (err error) {
	if d.Dir, err = statedir.Find(d.options.StateDir, d.Workspace); err != nil {
		return err
	}
	unlock, err := d.Dir.Lock()
	if err != nil {
		return err
	}
	d.onClose(unlock)
	token := func(file, name string) (string, error) {
		if file != "" {
			return statedir.ReadLine(file)
		}
		return d.Dir.Token(name)
	}
	if d.Tokens.Agent, err = token(d.options.AgentTokenFile, statedir.AgentToken); err != nil {
		return fmt.Errorf("agent token: %w", err)
	}
	if d.Tokens.Operator, err = token(d.options.OperatorTokenFile, statedir.OperatorToken); err != nil {
		return fmt.Errorf("operator token: %w", err)
	}
	if d.Tokens.Agent == d.Tokens.Operator {
		return errors.New("the agent's token is the same as the operator's, so an agent could approve its own calls; give each its own")
	}
	return nil
}

func (d *Daemon) openStore() (err error) {
	d.Store, err = store.Open(d.life, store.Options{
		Settings: d.config.Store, Path: d.Dir.Path("sidecar.db"), Secrets: d.secrets, Announce: d.config.Chain.Approval.Webhook != nil,
		Now: d.options.Now, Log: d.log,
	})
	if err == nil {
		d.onClose(d.Store.Close)
	}
	return err
}

func (d *Daemon) linkChain() error {
	d.catalog = catalog.New(d.config.Tools)
	observers, middleware := d.observers()
	if d.options.ForOneAgent && len(d.config.Chain.Policy.Rules) > 0 {
		observers = append(observers, d.awaitFirstCall())
	}
	d.operator = &operator.Service{
		Catalog: d.catalog, Store: d.Store, Secrets: d.secrets, Hosts: hosted.New(d.catalog), Now: d.Store.Now, Log: d.log, Started: d.Store.Now(),
		Erasers: []func(tool.Subject, []tool.ExecutionID) error{
			func(subject tool.Subject, calls []tool.ExecutionID) error { return d.History.Forget(subject, calls) }, // It is opened later.
		},
	}
	d.chain = interceptor.New(interceptor.Options{
		Catalog: d.catalog, Store: d.Store, Secrets: d.secrets, Settler: d.operator, Workspace: d.Workspace,
		Now: d.Store.Now, After: d.options.After, Log: d.log, Observers: observers,
	}, d.config.Chain)
	d.operator.Chain = d.chain
	d.handlers = server.Options{Chain: d.chain, Operator: d.operator, Hosts: d.operator.Hosts, Catalog: d.catalog, Store: d.Store, Tokens: d.Tokens, Log: d.log, Observers: middleware}
	if err := d.catalog.Register(tool.Source{Kind: tool.Builtin, ID: "batch", Tools: []tool.Tool{envelope.Tool()}}); err != nil {
		return err
	}
	if len(d.options.Tools) == 0 {
		return nil
	}
	return d.catalog.Register(tool.Source{Kind: tool.Embedded, Tools: d.options.Tools})
}

func (d *Daemon) serve() error {
	d.server = server.New(d.handlers)
	socket, err := d.Dir.Socket()
	if err != nil {
		return err
	}
	var listeners []net.Listener
	for _, address := range append([]string{"unix://" + socket}, d.options.Listen...) {
		if slices.Contains(d.Addresses, address) {
			continue
		}
		l, err := server.Listen(d.life, address, d.options.TLS)
		if err != nil {
			return err
		}
		d.onClose(func() error { _ = l.Close(); return nil }) // The server has closed it, if it ever served.
		listeners, d.Addresses = append(listeners, l), append(d.Addresses, server.Address(l))
	}
	if err := d.Dir.Write(statedir.AddressFile, d.Addresses[0]+"\n"); err != nil {
		return err
	}
	d.onClose(func() error { _ = os.Remove(d.Dir.Path(statedir.AddressFile)); return nil })
	for _, l := range listeners {
		d.workers.Go(func() {
			if err := d.server.Serve(l); err != nil && d.life.Err() == nil {
				d.log.Error("a listener failed", "address", l.Addr(), "error", err)
			}
		})
	}
	return nil
}

// Stop lets running calls finish until ctx ends, cancels the rest, and then stops every child.
func (d *Daemon) Stop(ctx context.Context) error {
	d.server.Shutdown(func() {
		d.Store.InFlight.Stop(ctx)
		d.end()
	})
	return d.close()
}

func (d *Daemon) close() error {
	d.end()
	d.workers.Wait()
	var errs []error
	for _, closer := range slices.Backward(d.closers) {
		errs = append(errs, closer())
	}
	return errors.Join(errs...)
}
