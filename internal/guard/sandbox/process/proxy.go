package process

import (
	"context"
	"crypto/subtle"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httputil"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"golang.org/x/net/netutil"

	"github.com/toolsidecar/toolsidecar/internal/guard/egress"
	"github.com/toolsidecar/toolsidecar/internal/tool/text"
)

const (
	maxProxyConnections = 256
	proxyDialTimeout    = 30 * time.Second
)

// LoopbackNames are the names of the loopback.
var LoopbackNames = []string{"localhost", "127.0.0.1", "::1"}

// Proxy is the one way out for a supervisor's commands. Each names itself with a token, so a host that
// was granted to one is not open to the next.
type Proxy struct {
	supervisor *Supervisor
	guard      *egress.Guard
	port       int
	server     *http.Server
	life       context.Context
	cancel     context.CancelFunc
	served     sync.WaitGroup
}

// Proxy returns the supervisor's proxy, which the first call starts. It must not run beside itself or Close.
func (sv *Supervisor) Proxy(ctx context.Context, guard *egress.Guard) (*Proxy, error) {
	if sv.proxy != nil {
		return sv.proxy, nil
	}
	listener, err := sv.listenInside(ctx, 0)
	if err != nil {
		return nil, err
	}
	life, cancel := context.WithCancel(context.Background())
	x := &Proxy{supervisor: sv, guard: guard, port: listener.Addr().(*net.TCPAddr).Port, life: life, cancel: cancel}
	x.server = &http.Server{
		Handler: x, ReadHeaderTimeout: proxyDialTimeout, IdleTimeout: time.Minute, ErrorLog: log.New(io.Discard, "", 0),
		BaseContext: func(net.Listener) context.Context { return life },
	}
	x.served.Go(func() { _ = x.server.Serve(netutil.LimitListener(listener, maxProxyConnections)) })
	sv.proxy = x
	return x, nil
}

// Port is where commands find the proxy on their loopback.
func (x *Proxy) Port() int { return x.port }

func (x *Proxy) close() {
	x.cancel()
	_ = x.server.Close()
	x.served.Wait()
}

// Announce points a command at the proxy. Its loopback is reached directly, unless a host of that
// name is allowed: then the proxy tells the machine's ports from the session's.
func (x *Proxy) Announce(p *Process, env map[string]string) {
	address := fmt.Sprintf("http://command:%s@127.0.0.1:%d", p.token, x.port)
	var direct []string
	// Dev servers print 0.0.0.0 as their address, and a connection to it stays on the loopback.
	for _, name := range slices.Concat(LoopbackNames, []string{"0.0.0.0"}) {
		if !allowsSomePort(p.Hosts, name) {
			direct = append(direct, name)
		}
	}
	for name, value := range map[string]string{"http_proxy": address, "https_proxy": address, "no_proxy": strings.Join(direct, ",")} {
		env[name], env[strings.ToUpper(name)] = value, value
	}
	env["NODE_USE_ENV_PROXY"] = "1"
}

func allowsSomePort(hosts egress.Hosts, name string) bool {
	for _, pattern := range hosts {
		_, portText, _ := net.SplitHostPort(pattern.String())
		port, _ := strconv.ParseUint(portText, 10, 16)
		if pattern.String() != "*" && pattern.Match(name, uint16(port)) {
			return true
		}
	}
	return false
}

func (x *Proxy) caller(r *http.Request) *Process {
	_, token, _ := (&http.Request{Header: http.Header{"Authorization": r.Header["Proxy-Authorization"]}}).BasicAuth()
	x.supervisor.mu.Lock()
	defer x.supervisor.mu.Unlock()
	for _, p := range x.supervisor.processes {
		if subtle.ConstantTimeCompare([]byte(token), []byte(p.token)) == 1 {
			return p
		}
	}
	return nil
}

func (x *Proxy) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	p := x.caller(r)
	if p == nil {
		w.Header().Set("Proxy-Authenticate", `Basic realm="sandbox"`)
		http.Error(w, "Use the proxy as $HTTPS_PROXY gives it, with its user and password.", http.StatusProxyAuthRequired)
		return
	}
	address := r.Host
	if r.Method != http.MethodConnect {
		if r.URL.Scheme != "http" && r.URL.Scheme != "https" {
			http.Error(w, "This is the sandbox's proxy. It takes CONNECT and whole http or https URLs.", http.StatusBadRequest)
			return
		}
		address = egress.Address(r.URL)
	}
	upstream, status, err := x.dial(r.Context(), p, address)
	if err != nil {
		http.Error(w, err.Error(), status)
		return
	}
	defer upstream.Close()
	if r.Method == http.MethodConnect {
		tunnel(r.Context(), w, upstream)
		return
	}
	(&httputil.ReverseProxy{
		Rewrite: func(p *httputil.ProxyRequest) { p.Out.URL.RawQuery = p.In.URL.RawQuery },
		Transport: &http.Transport{
			DisableKeepAlives: true, DisableCompression: true,
			DialContext: func(context.Context, string, string) (net.Conn, error) { return upstream, nil },
		},
		FlushInterval: -1,
		ErrorLog:      x.server.ErrorLog,
	}).ServeHTTP(w, r)
}

// dial connects a command to a host if it may reach it, and otherwise gives the HTTP status to answer with.
func (x *Proxy) dial(ctx context.Context, p *Process, address string) (net.Conn, int, error) {
	target := &url.URL{Scheme: "https", Host: address}
	shown := text.VisibleLine(text.Clip(address, 300))
	ctx, cancel := context.WithTimeout(ctx, proxyDialTimeout)
	defer cancel()
	if conn := x.dialInside(ctx, target); conn != nil {
		return conn, 0, nil
	}
	if !p.Hosts.MatchURL(target) {
		p.refuse(shown, RefusedHost+shown+". The operator can add it to sandbox.network.allow.")
		return nil, http.StatusForbidden, fmt.Errorf("the sandbox does not allow %s, which is not in sandbox.network.allow", shown)
	}
	conn, err := x.guard.Dial(ctx, address, p.Registries.MatchURL(target))
	if blocked, ok := errors.AsType[*egress.BlockedError](err); ok {
		p.refuse(shown, fmt.Sprintf("The address guard refused %s: %v", shown, blocked))
		return nil, http.StatusForbidden, err
	}
	return conn, http.StatusBadGateway, err
}

// RefusedHost starts the note about a host that is not among those allowed.
const RefusedHost = "The sandbox refused a connection to "

// dialInside connects to a server on the session's private loopback, if the target names one.
func (x *Proxy) dialInside(ctx context.Context, target *url.URL) net.Conn {
	port, err := strconv.ParseUint(target.Port(), 10, 16)
	if err != nil || !x.supervisor.isolated || int(port) == x.port {
		return nil
	}
	return x.supervisor.dialLoopback(ctx, target.Hostname(), int(port))
}

func tunnel(ctx context.Context, w http.ResponseWriter, upstream net.Conn) {
	client, buffered, err := http.NewResponseController(w).Hijack()
	if err != nil {
		return
	}
	defer client.Close()
	defer context.AfterFunc(ctx, func() { client.Close(); upstream.Close() })()
	if _, err := io.WriteString(client, "HTTP/1.1 200 Connection established\r\n\r\n"); err != nil {
		return
	}
	early, _ := buffered.Peek(buffered.Reader.Buffered())
	_, _ = upstream.Write(early)
	join(client, upstream)
}

// Forward shows a port of the machine's loopback on the private one for as long as a command lives,
// since Go's programs never use a proxy for such an address.
func (x *Proxy) Forward(ctx context.Context, p *Process, address string, port int) {
	listener, err := x.supervisor.listenInside(ctx, port)
	if err != nil {
		return // The command then meets what the session has put there.
	}
	x.served.Go(func() {
		defer listener.Close()
		select {
		case <-p.groupEnded:
		case <-x.life.Done():
		}
	})
	x.served.Go(func() {
		for limited := netutil.LimitListener(listener, maxProxyConnections); ; {
			client, err := limited.Accept()
			if err != nil {
				return
			}
			x.served.Go(func() {
				defer client.Close()
				if upstream, err := x.guard.Dial(x.life, address, true); err == nil {
					defer upstream.Close()
					defer context.AfterFunc(x.life, func() { client.Close(); upstream.Close() })()
					join(client, upstream)
				}
			})
		}
	})
}

func join(client, upstream net.Conn) {
	var sending sync.WaitGroup
	sending.Go(func() {
		_, _ = io.Copy(upstream, client)
		if half, ok := upstream.(interface{ CloseWrite() error }); !ok || half.CloseWrite() != nil {
			upstream.Close()
		}
	})
	_, _ = io.Copy(client, upstream)
	client.Close()
	sending.Wait()
}
