package sidecartest

import (
	"context"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"slices"
	"sync"
	"syscall"
	"testing"

	"github.com/toolsidecar/toolsidecar/internal/app/daemon"
	"github.com/toolsidecar/toolsidecar/internal/guard/egress"
)

// Internet is a made-up network under the address guard. Its dialer connects only to servers that
// the test started, so no packet can leave for any other address, whatever the guard lets through.
type Internet struct {
	t      testing.TB
	mu     sync.Mutex
	names  map[string][]netip.Addr
	routes map[string]string
	dialed []string
	next   netip.Addr
}

// NewInternet makes a network in which no name resolves and nothing listens.
func NewInternet(t testing.TB) *Internet {
	return &Internet{t: t, names: map[string][]netip.Addr{}, routes: map[string]string{}, next: netip.MustParseAddr("11.0.0.0")}
}

// Option puts a sidecar on the network.
func (n *Internet) Option() Option { return With(func(o *daemon.Options) { o.Network = n.Network() }) }

// Name makes a name resolve to the addresses.
func (n *Internet) Name(name string, addrs ...string) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.names[name] = nil
	for _, addr := range addrs {
		n.names[name] = append(n.names[name], netip.MustParseAddr(addr))
	}
}

// Route takes connections for IP:PORT to the server.
func (n *Internet) Route(address string, server *httptest.Server) {
	n.t.Cleanup(server.Close)
	n.mu.Lock()
	defer n.mu.Unlock()
	n.routes[address] = server.Listener.Addr().String()
}

// Serve gives a name a public address, with the handler on its ports 80 and 443. It returns the TLS
// server, whose certificate is for example.com and the names below it.
func (n *Internet) Serve(name string, handler http.HandlerFunc) *httptest.Server {
	n.next = n.next.Next()
	n.Name(name, n.next.String())
	secure := httptest.NewUnstartedServer(handler)
	secure.EnableHTTP2 = true
	secure.StartTLS()
	n.Route(n.next.String()+":80", httptest.NewServer(handler))
	n.Route(n.next.String()+":443", secure)
	return secure
}

// Local starts a server on loopback, reached by its own URL.
func (n *Internet) Local(handler http.HandlerFunc) *httptest.Server {
	server := httptest.NewServer(handler)
	n.Route(server.Listener.Addr().String(), server)
	return server
}

// Dialed lists the addresses that the guard has asked for.
func (n *Internet) Dialed() []string {
	n.mu.Lock()
	defer n.mu.Unlock()
	return slices.Clone(n.dialed)
}

// Network is the resolver and the dialer.
func (n *Internet) Network() egress.Network {
	return egress.Network{
		Lookup: func(_ context.Context, host string) ([]netip.Addr, error) {
			n.mu.Lock()
			defer n.mu.Unlock()
			if addrs, ok := n.names[host]; ok {
				return addrs, nil
			}
			return nil, &net.DNSError{Err: "no such host", Name: host, IsNotFound: true}
		},
		Dial: func(ctx context.Context, network, address string) (net.Conn, error) {
			n.mu.Lock()
			n.dialed = append(n.dialed, address)
			route := n.routes[address]
			n.mu.Unlock()
			if route == "" {
				return nil, &net.OpError{Op: "dial", Net: network, Err: syscall.ECONNREFUSED}
			}
			return new(net.Dialer).DialContext(ctx, network, route)
		},
	}
}
