package sandbox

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
	"net/netip"
	"net/url"
	"os"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	"golang.org/x/net/netutil"

	"github.com/toolsidecar/toolsidecar/internal/egress"
	"github.com/toolsidecar/toolsidecar/internal/sandbox/helper"
	"github.com/toolsidecar/toolsidecar/internal/text"
)

const (
	maxProxyConnections = 256
	proxyDialTimeout    = 30 * time.Second
)

var loopbackNames = []string{"localhost", "127.0.0.1", "::1"}

// proxy is the one way out for a keeper's commands. Each names itself with a token, so a host that
// was granted to one is not open to the next.
type proxy struct {
	keeper *keeper
	guard  *egress.Guard
	port   int
	server *http.Server
	cancel context.CancelFunc
	served sync.WaitGroup
}

func startProxy(ctx context.Context, k *keeper, guard *egress.Guard) (*proxy, error) {
	socket, err := k.socket(ctx, syscall.AF_INET)
	if err != nil {
		return nil, err
	}
	defer socket.Close()
	fd := int(socket.Fd())
	if err := errors.Join(syscall.Bind(fd, &syscall.SockaddrInet4{Addr: [4]byte{127, 0, 0, 1}}), syscall.Listen(fd, maxProxyConnections)); err != nil {
		return nil, err
	}
	listener, err := net.FileListener(socket)
	if err != nil {
		return nil, err
	}
	life, cancel := context.WithCancel(context.Background())
	x := &proxy{keeper: k, guard: guard, port: listener.Addr().(*net.TCPAddr).Port, cancel: cancel}
	x.server = &http.Server{
		Handler: x, ReadHeaderTimeout: proxyDialTimeout, IdleTimeout: time.Minute, ErrorLog: log.New(io.Discard, "", 0),
		BaseContext: func(net.Listener) context.Context { return life },
	}
	x.served.Go(func() { _ = x.server.Serve(netutil.LimitListener(listener, maxProxyConnections)) })
	return x, nil
}

func (x *proxy) close() {
	x.cancel()
	_ = x.server.Close()
	x.served.Wait()
}

// socket makes a TCP socket in the network of the keeper's commands.
func (k *keeper) socket(ctx context.Context, family uint32) (*os.File, error) {
	r, err := k.ask(ctx, helper.Socket, family)
	if err != nil {
		return nil, err
	}
	if len(r.fds) != 1 {
		return nil, errors.New("the sandbox could not make a socket")
	}
	return os.NewFile(uintptr(r.fds[0]), "socket"), nil
}

// announce points a command at the proxy. Its loopback is reached directly, unless a host of that
// name is allowed: then the proxy tells the machine's ports from the session's.
func (x *proxy) announce(p *Process, env environment) {
	address := fmt.Sprintf("http://command:%s@127.0.0.1:%d", p.token, x.port)
	var direct []string
	for _, name := range loopbackNames {
		if !allowsSomePort(p.hosts, name) {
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

func (x *proxy) caller(r *http.Request) *Process {
	_, token, _ := (&http.Request{Header: http.Header{"Authorization": r.Header["Proxy-Authorization"]}}).BasicAuth()
	x.keeper.mu.Lock()
	defer x.keeper.mu.Unlock()
	for _, p := range x.keeper.processes {
		if subtle.ConstantTimeCompare([]byte(token), []byte(p.token)) == 1 {
			return p
		}
	}
	return nil
}

func (x *proxy) ServeHTTP(w http.ResponseWriter, r *http.Request) {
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
func (x *proxy) dial(ctx context.Context, p *Process, address string) (net.Conn, int, error) {
	target := &url.URL{Scheme: "https", Host: address}
	shown := text.VisibleLine(text.Clip(address, 300))
	ctx, cancel := context.WithTimeout(ctx, proxyDialTimeout)
	defer cancel()
	if conn := x.dialInside(ctx, target); conn != nil {
		return conn, 0, nil
	}
	if !p.hosts.MatchURL(target) {
		p.note("%s%s.", RefusedHost, shown)
		return nil, http.StatusForbidden, fmt.Errorf("the sandbox does not allow %s", shown)
	}
	conn, err := x.guard.Dial(ctx, address, p.registries.MatchURL(target))
	if blocked, ok := errors.AsType[*egress.BlockedError](err); ok {
		p.note("The address guard refused %s: %v", shown, blocked)
		return nil, http.StatusForbidden, err
	}
	return conn, http.StatusBadGateway, err
}

// RefusedHost starts the note about a host that is not among those allowed.
const RefusedHost = "The sandbox refused a connection to "

// dialInside connects to a server on the session's private loopback, if the target names one.
func (x *proxy) dialInside(ctx context.Context, target *url.URL) net.Conn {
	port, err := strconv.ParseUint(target.Port(), 10, 16)
	if err != nil || !x.keeper.isolated || int(port) == x.port {
		return nil
	}
	return x.keeper.dialLoopback(ctx, target.Hostname(), int(port))
}

// Dial connects to a port of the command's loopback, or returns nil if nothing listens there.
func (p *Process) Dial(ctx context.Context, port int) net.Conn {
	return p.keeper.dialLoopback(ctx, "localhost", port)
}

func (k *keeper) dialLoopback(ctx context.Context, name string, port int) net.Conn {
	hosts := []string{name}
	if name == "localhost" {
		hosts = loopbackNames[1:]
	}
	for _, host := range hosts {
		addr, err := netip.ParseAddr(host)
		if err != nil || !addr.IsLoopback() {
			return nil
		}
		family, to := uint32(syscall.AF_INET6), syscall.Sockaddr(&syscall.SockaddrInet6{Port: port, Addr: addr.As16()})
		if addr.Is4() {
			family, to = syscall.AF_INET, &syscall.SockaddrInet4{Port: port, Addr: addr.As4()}
		}
		if conn := k.connect(ctx, family, to); conn != nil {
			return conn
		}
	}
	return nil
}

func (k *keeper) connect(ctx context.Context, family uint32, to syscall.Sockaddr) net.Conn {
	socket, err := k.socket(ctx, family)
	if err != nil {
		return nil
	}
	defer socket.Close()
	fd := int(socket.Fd())
	_ = syscall.SetsockoptTimeval(fd, syscall.SOL_SOCKET, syscall.SO_SNDTIMEO, &syscall.Timeval{Sec: 5})
	for err = syscall.EINTR; errors.Is(err, syscall.EINTR); {
		err = syscall.Connect(fd, to)
	}
	if err != nil && !errors.Is(err, syscall.EISCONN) {
		return nil
	}
	conn, _ := net.FileConn(socket)
	return conn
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
	var sending sync.WaitGroup
	sending.Go(func() {
		_, _ = upstream.Write(early)
		_, _ = io.Copy(upstream, client)
		if half, ok := upstream.(interface{ CloseWrite() error }); !ok || half.CloseWrite() != nil {
			upstream.Close()
		}
	})
	_, _ = io.Copy(client, upstream)
	client.Close()
	sending.Wait()
}
