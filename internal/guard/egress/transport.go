package egress

import (
	"context"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"net"
	"net/http"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"
	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/trace"
)

const (
	// maxPools bounds the pools, since a model can name CA bundles. Past it, the least recently used is dropped.
	maxPools           = 32
	maxIdleConnections = 100
	maxHeaderBytes     = 256 << 10
	idleTimeout        = 90 * time.Second
)

// Trust is what one call may reach and believes. The zero Trust is the guard at its strictest.
type Trust struct {
	// Internal opens internal addresses, and SkipVerify turns certificate checks off. Each needs a grant.
	Internal, SkipVerify bool
	// Roots holds PEM certificates that replace the system's.
	Roots []byte
}

// Transport returns a way to send HTTP requests past the guard. Connections are pooled, and shared
// only among transports with the same Trust. A request that may write is never sent twice.
func (g *Guard) Transport(trust Trust) http.RoundTripper {
	t := transport{guard: g, trust: trust, key: poolKey{internal: trust.Internal, skipVerify: trust.SkipVerify}}
	if trust.Roots != nil {
		t.key.roots = sha256.Sum256(trust.Roots)
	}
	return t
}

type transport struct {
	guard *Guard
	trust Trust
	key   poolKey
}

type poolKey struct {
	internal, skipVerify, proxied bool
	roots                         [sha256.Size]byte
}

func (t transport) RoundTrip(request *http.Request) (*http.Response, error) {
	r := t.guard.rules.Load()
	var (
		pool *http.Transport
		err  error
	)
	if t.key.proxied, err = r.proxied(request.Context(), Address(request.URL), t.trust.Internal); err == nil {
		pool, err = r.pool(t.key, t.trust.Roots)
	}
	if err != nil {
		if request.Body != nil {
			request.Body.Close()
		}
		return nil, err
	}
	if trace.SpanContextFromContext(request.Context()).IsValid() {
		request = request.Clone(request.Context())
		propagation.TraceContext{}.Inject(request.Context(), propagation.HeaderCarrier(request.Header))
	}
	return pool.RoundTrip(withoutReplay(request))
}

type pools struct {
	*lru.Cache[poolKey, *http.Transport]
}

func newPools() pools {
	cache, _ := lru.NewWithEvict(maxPools, func(_ poolKey, pool *http.Transport) { pool.CloseIdleConnections() }) // The size is positive.
	return pools{cache}
}

func (r *rules) pool(key poolKey, roots []byte) (*http.Transport, error) {
	if pool, ok := r.pools.Get(key); ok {
		return pool, nil
	}
	pool := &http.Transport{
		DialContext: func(ctx context.Context, _, address string) (net.Conn, error) {
			return r.dial(ctx, address, key.internal)
		},
		TLSClientConfig:        &tls.Config{InsecureSkipVerify: key.skipVerify},
		TLSHandshakeTimeout:    dialTimeout,
		ForceAttemptHTTP2:      true,
		MaxIdleConns:           maxIdleConnections,
		MaxIdleConnsPerHost:    maxIdleConnections,
		IdleConnTimeout:        idleTimeout,
		MaxResponseHeaderBytes: maxHeaderBytes,
	}
	if key.proxied {
		// This pool dials nothing but the operator's proxy, which may well be internal.
		pool.Proxy, pool.DialContext = http.ProxyURL(r.Proxy.url), r.Dial
	}
	if roots != nil {
		pool.TLSClientConfig.RootCAs = x509.NewCertPool()
		if !pool.TLSClientConfig.RootCAs.AppendCertsFromPEM(roots) {
			return nil, errors.New("the CA bundle holds no PEM certificate")
		}
	}
	if first, raced, _ := r.pools.PeekOrAdd(key, pool); raced {
		return first, nil
	}
	return pool, nil
}
