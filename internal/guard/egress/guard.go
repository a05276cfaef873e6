// Package egress is the address guard: the one way in which a tool reaches a host that a model named.
// It resolves a name once, judges the answers, and dials the very addresses that it judged.
package egress

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"net/url"
	"slices"
	"strings"
	"sync/atomic"
	"time"
)

// AllowPrivateEnv names the environment variable that opens all internal addresses.
const AllowPrivateEnv = "REMOTE_TRIGGER_ALLOW_PRIVATE"

const (
	dialTimeout = 30 * time.Second
	// dialStagger is the head start that one of a name's addresses gets over the next.
	dialStagger = 300 * time.Millisecond
)

// Settings is the config's "egress" block.
type Settings struct {
	// AllowInternal lists the internal hosts that tools may reach without a grant.
	AllowInternal Hosts `yaml:"allow_internal"`
	// Proxy carries the traffic to public hosts, but for those in NoProxy.
	Proxy   Proxy `yaml:"proxy"`
	NoProxy Hosts `yaml:"no_proxy"`
	// Deduplicates lists the hosts that honour the header Idempotency-Key for a day.
	Deduplicates Hosts `yaml:"deduplicates"`
}

// Network is the world beneath the guard, for tests to replace. Nil fields mean the real one.
type Network struct {
	Lookup func(ctx context.Context, host string) ([]netip.Addr, error)
	Dial   func(ctx context.Context, network, address string) (net.Conn, error)
}

// BlockedError is the guard's refusal. No packet was sent to the host.
type BlockedError struct {
	// Host is what was asked for, and Reason completes a sentence about it.
	Host, Reason string
	// Liftable says that the operator could allow it.
	Liftable bool
}

func (e *BlockedError) Error() string {
	return fmt.Sprintf("the address guard refuses %s: it %s", e.Host, e.Reason)
}

// Guard is safe for concurrent use.
type Guard struct {
	network      Network
	allowPrivate bool
	rules        atomic.Pointer[rules]
}

// rules is one version of the settings, with the connections that were opened under it.
type rules struct {
	Settings
	Network
	allowPrivate bool
	pools        pools
}

// New makes a guard. allowPrivate is the value of AllowPrivateEnv.
func New(s Settings, allowPrivate string, n Network) *Guard {
	if n.Lookup == nil {
		n.Lookup = func(ctx context.Context, host string) ([]netip.Addr, error) {
			return net.DefaultResolver.LookupNetIP(ctx, "ip", host)
		}
	}
	if n.Dial == nil {
		n.Dial = new(net.Dialer).DialContext
	}
	g := &Guard{network: n, allowPrivate: slices.Contains([]string{"1", "true", "yes", "on"}, strings.ToLower(strings.TrimSpace(allowPrivate)))}
	g.Reload(s)
	return g
}

// Reload applies new settings. No connection from the pools of the old ones is used again.
func (g *Guard) Reload(s Settings) {
	if old := g.rules.Swap(&rules{Settings: s, Network: g.network, allowPrivate: g.allowPrivate, pools: newPools()}); old != nil {
		old.pools.Purge()
	}
}

// Deduplicates reports whether the operator has said that the URL's host honours Idempotency-Key.
func (g *Guard) Deduplicates(u *url.URL) bool { return g.rules.Load().Deduplicates.MatchURL(u) }

// Close closes the idle connections.
func (g *Guard) Close() error {
	g.rules.Load().pools.Purge()
	return nil
}

// Check refuses a HOST:PORT that DialContext is sure to refuse. It looks nothing up, so nil is no
// promise. granted says that the operator has approved reaching internal addresses.
func (g *Guard) Check(address string, granted bool) error {
	host, port, err := split(address)
	if err != nil {
		return err
	}
	r := g.rules.Load()
	known, err := literal(host)
	if err == nil && known != nil {
		_, err = r.permit(host, port, known, granted)
	}
	return err
}

// Lists reports whether the operator's settings open a HOST:PORT, so that it needs no grant.
func (g *Guard) Lists(address string) bool {
	host, port, err := split(address)
	if err != nil {
		return false
	}
	r := g.rules.Load()
	known, _ := literal(host) // A refused name has no addresses.
	return r.allowPrivate || r.AllowInternal.Match(host, port) ||
		slices.ContainsFunc(known, func(addr netip.Addr) bool { return r.AllowInternal.Match(addr.String(), port) })
}

// DialContext opens a TCP connection to HOST:PORT, through the corporate proxy where one applies.
// A refusal is a *BlockedError, and a name that does not resolve a *net.DNSError.
func (g *Guard) DialContext(ctx context.Context, network, address string) (net.Conn, error) {
	if !strings.HasPrefix(network, "tcp") {
		return nil, fmt.Errorf("the address guard dials only TCP, not %q", network)
	}
	return g.Dial(ctx, address, false)
}

// Dial is DialContext for TCP. granted says that the operator lets this address be an internal one.
func (g *Guard) Dial(ctx context.Context, address string, granted bool) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	r := g.rules.Load()
	switch proxied, err := r.proxied(ctx, address, granted); {
	case err != nil:
		return nil, err
	case proxied:
		return r.tunnel(ctx, address)
	}
	return r.dial(ctx, address, granted)
}

// literal returns the addresses of a host that needs no look-up, and refuses the names that nothing opens.
func literal(host string) ([]netip.Addr, error) {
	addr, err := netip.ParseAddr(host)
	switch {
	case err == nil:
		return []netip.Addr{addr}, nil
	case isLocalhost(host):
		return []netip.Addr{netip.AddrFrom4([4]byte{127, 0, 0, 1}), netip.IPv6Loopback()}, nil
	case slices.Contains(metadataNames, host):
		return nil, &BlockedError{Host: host, Reason: "names a cloud metadata service"}
	case endsInNumber(host):
		return nil, &BlockedError{Host: host, Reason: "is neither a name nor an address in the usual form, such as 192.0.2.1"}
	}
	return nil, nil
}

// resolve returns the addresses of host that may be dialled, at least one.
func (r *rules) resolve(ctx context.Context, host string, port uint16, granted bool) ([]netip.Addr, error) {
	addrs, err := literal(host)
	if err != nil {
		return nil, err
	}
	if addrs == nil {
		found, err := r.Lookup(ctx, host)
		if err != nil {
			return nil, err
		}
		for _, addr := range found {
			addrs = append(addrs, addr.Unmap()) // Resolvers give IPv4 addresses in either form.
		}
	}
	if len(addrs) == 0 {
		return nil, &net.DNSError{Err: "no such host", Name: host, IsNotFound: true}
	}
	return r.permit(host, port, addrs, granted)
}

func (r *rules) permit(host string, port uint16, addrs []netip.Addr, granted bool) ([]netip.Addr, error) {
	open := granted || r.allowPrivate || r.AllowInternal.Match(host, port)
	var permitted []netip.Addr
	for _, addr := range addrs {
		switch class := Classify(addr); {
		case class == Metadata:
			return nil, &BlockedError{Host: host, Reason: "leads to a link-local or cloud metadata address"}
		case class == Public, open, r.AllowInternal.Match(addr.String(), port):
			permitted = append(permitted, addr)
		}
	}
	if permitted == nil {
		// The address stays unsaid, or a model could map the internal network by its names.
		return nil, &BlockedError{Host: net.JoinHostPort(host, fmt.Sprint(port)), Reason: "leads to a loopback, private or reserved address", Liftable: true}
	}
	return permitted, nil
}

// dial connects straight to the first permitted address that answers.
func (r *rules) dial(ctx context.Context, address string, granted bool) (net.Conn, error) {
	host, port, err := split(address)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	addrs, err := r.resolve(ctx, host, port, granted)
	if err != nil {
		return nil, err
	}
	type outcome struct {
		conn net.Conn
		err  error
	}
	var (
		outcomes = make(chan outcome)
		won      net.Conn
		failure  error
	)
	for running := 0; running > 0 || len(addrs) > 0; {
		var stagger <-chan time.Time
		if len(addrs) > 0 {
			target := netip.AddrPortFrom(addrs[0], port).String()
			addrs, running, stagger = addrs[1:], running+1, time.After(dialStagger)
			go func() {
				conn, err := r.Dial(ctx, "tcp", target)
				outcomes <- outcome{conn, err}
			}()
		}
		select {
		case <-stagger:
		case o := <-outcomes:
			switch running--; {
			case o.err != nil:
				failure = cmp.Or(failure, o.err)
			case won == nil:
				won, addrs = o.conn, nil
				cancel()
			default:
				o.conn.Close()
			}
		}
	}
	if won == nil {
		return nil, failure
	}
	return won, nil
}

// proxied judges an address where a proxy is set, and reports whether the proxy is the way to it.
// Behind a proxy a public name often does not resolve; it is then the proxy's to judge.
func (r *rules) proxied(ctx context.Context, address string, granted bool) (bool, error) {
	if r.Proxy.url == nil {
		return false, nil
	}
	host, port, err := split(address)
	if err != nil || r.NoProxy.Match(host, port) {
		return false, err
	}
	addrs, err := r.resolve(ctx, host, port, true)
	if _, unknown := errors.AsType[*net.DNSError](err); unknown {
		return true, nil
	}
	if err == nil {
		_, err = r.permit(host, port, addrs, granted)
	}
	return err == nil && !slices.ContainsFunc(addrs, func(addr netip.Addr) bool { return Classify(addr) != Public }), err
}
