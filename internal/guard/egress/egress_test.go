package egress_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"strings"
	"testing"

	"github.com/toolsidecar/toolsidecar/internal/guard/egress"
	"github.com/toolsidecar/toolsidecar/internal/parse/document"
	st "github.com/toolsidecar/toolsidecar/internal/testing/sidecartest"
)

func settings(t *testing.T, text string) (s egress.Settings) {
	t.Helper()
	_, err := document.Decode("egress", []byte(text), &s)
	st.Must(t, err)
	return s
}

func guard(t *testing.T, n *st.Internet, config, allowPrivate string) *egress.Guard {
	t.Helper()
	g := egress.New(settings(t, config), allowPrivate, n.Network())
	t.Cleanup(func() { g.Close() })
	return g
}

func get(t *testing.T, transport http.RoundTripper, url string) (string, error) {
	t.Helper()
	request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, url, nil)
	st.Must(t, err)
	response, err := transport.RoundTrip(request) //nolint:bodyclose // ReadBody closes it.
	if err != nil {
		return "", err
	}
	body, err := egress.ReadBody(response, 1000)
	return string(body), err
}

func blocked(err error) bool { return errors.As(err, new(*egress.BlockedError)) }

func hello(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "hello") }

func TestEachAddressHasItsClass(t *testing.T) {
	for want, addrs := range map[egress.Class]string{
		egress.Public: "1.1.1.1 11.0.0.1 100.63.255.255 100.128.0.0 172.15.255.255 172.32.0.0 223.255.255.255 2606:4700::1",
		egress.Internal: `0.0.0.0 0.1.2.3 10.0.0.1 100.64.0.0 127.0.0.1 127.255.0.9 172.16.0.1 172.31.255.255 192.168.1.1 192.0.2.1 198.18.0.1
			224.0.0.1 240.0.0.1 255.255.255.255 :: ::1 fc00::1 fe80::1 fe80::1%eth0 fec0::1 ff02::1 2001:db8::1
			::ffff:127.0.0.1 ::ffff:1.1.1.1 ::10.0.0.1 64:ff9b::10.0.0.1 2002:7f00:1:: 2001::1`,
		egress.Metadata: `169.254.169.254 169.254.170.2 100.100.100.200 168.63.129.16 192.0.0.192 fd00:ec2::254 fd00:ec2::254%eth0
			::ffff:169.254.169.254 ::169.254.169.254 64:ff9b::169.254.169.254 2002:a9fe:a9fe:: 2001::5601:5601`,
	} {
		for addr := range strings.FieldsSeq(addrs) {
			st.Equal(t, addr, egress.Classify(netip.MustParseAddr(addr)), want)
		}
	}
	st.Equal(t, "no address", egress.Classify(netip.Addr{}), egress.Metadata)
}

func TestPatternsMatchWhatTheyName(t *testing.T) {
	for _, c := range []struct {
		pattern, host string
		want          bool
	}{
		{"api.example.com", "API.example.com.", true},
		{"api.example.com", "xapi.example.com", false},
		{"api.example.com", "api.example.com.other.test", false},
		{"*.example.com", "a.b.example.com", true},
		{"*.example.com", "example.com", false},
		{"*.example.com", "notexample.com", false},
		{"example.com:443", "example.com", true},
		{"example.com:80", "example.com", false},
		{"bücher.example", "xn--bcher-kva.example", true},
		{"10.0.0.0/8", "10.1.2.3", true},
		{"10.0.0.0/8", "11.1.2.3", false},
		{"[::1]:443", "0:0::1", true},
		{"::1", "::1", true},
		{"*", "10.0.0.1", true},
	} {
		var h egress.Host
		st.Must(t, h.UnmarshalText([]byte(c.pattern)))
		st.Equal(t, c.pattern+" on "+c.host, h.Match(c.host, 443), c.want)
	}
	for _, bad := range []string{"", "https://example.com", "example.com/path", "example.com:0", "a*.example.com", "10.0.0.*", "10.0.0.0/33", "a b"} {
		if new(egress.Host).UnmarshalText([]byte(bad)) == nil {
			t.Errorf("the pattern %q was taken", bad)
		}
	}
}

func TestRefusedHostIsNeverDialled(t *testing.T) {
	n := st.NewInternet(t)
	n.Name("intranet.test", "10.0.0.1", "::ffff:10.0.0.2")
	g := guard(t, n, "", "no")
	for _, host := range []string{"127.0.0.1", "[::1]", "localhost", "a.LOCALHOST.", "intranet.test", "2130706433", "0x7f.1", "127.1", "0177.0.0.1", "１２７.０.０.１"} {
		if _, err := g.DialContext(t.Context(), "tcp", host+":80"); !blocked(err) {
			t.Errorf("%s: got %v, want a refusal", host, err)
		}
	}
	st.Equal(t, "dials", len(n.Dialed()), 0)
}

func TestNothingOpensMetadata(t *testing.T) {
	n := st.NewInternet(t)
	n.Name("alias.test", "11.0.0.1", "169.254.169.254")
	g := guard(t, n, `allow_internal: ["*", 169.254.0.0/16, metadata.google.internal]`, "1")
	for _, host := range []string{"169.254.169.254", "[::ffff:a9fe:a9fe]", "Metadata.Google.Internal.", "alias.test"} {
		if _, err := get(t, g.Transport(egress.Trust{Internal: true}), "http://"+host); !blocked(err) {
			t.Errorf("%s: got %v, want a refusal", host, err)
		}
	}
	st.Equal(t, "dials", len(n.Dialed()), 0)
}

func TestOnlyJudgedAddressesAreDialled(t *testing.T) {
	n := st.NewInternet(t)
	n.Route("11.0.0.2:80", httptest.NewServer(http.HandlerFunc(hello)))
	n.Name("mixed.test", "10.0.0.1", "11.0.0.1", "11.0.0.2")
	g := guard(t, n, "", "")
	conn, err := g.DialContext(t.Context(), "tcp", "mixed.test:80")
	st.Must(t, err)
	conn.Close()
	n.Name("mixed.test", "10.0.0.1")
	if _, err := g.DialContext(t.Context(), "tcp", "mixed.test:80"); !blocked(err) {
		t.Errorf("after the name was rebound: got %v, want a refusal", err)
	}
	st.Equal(t, "dials", fmt.Sprint(n.Dialed()), "[11.0.0.1:80 11.0.0.2:80]")
}

func TestSilentAddressDoesNotHoldUpTheNext(t *testing.T) {
	n := st.NewInternet(t)
	n.Route("11.0.0.2:80", httptest.NewServer(http.HandlerFunc(hello)))
	n.Name("two.test", "11.0.0.1", "11.0.0.2")
	network := n.Network()
	network.Dial = func(ctx context.Context, kind, address string) (net.Conn, error) {
		if address == "11.0.0.1:80" {
			<-ctx.Done()
			return nil, ctx.Err()
		}
		return n.Network().Dial(ctx, kind, address)
	}
	conn, err := egress.New(egress.Settings{}, "", network).DialContext(t.Context(), "tcp", "two.test:80")
	st.Must(t, err)
	conn.Close()
}

func TestOperatorOpensInternalHosts(t *testing.T) {
	for _, c := range []struct {
		config, env string
		open        bool
	}{
		{"allow_internal: [db.test]", "", true},
		{"allow_internal: [10.0.0.0/24]", "", true},
		{`allow_internal: ["10.0.0.1:80"]`, "", true},
		{`allow_internal: ["10.0.0.1:81", other.test]`, "", false},
		{"", "1", true}, {"", "TRUE", true}, {"", "yes", true}, {"", " on ", true}, {"", "0", false}, {"", "off", false},
	} {
		n := st.NewInternet(t)
		n.Name("db.test", "10.0.0.1")
		n.Route("10.0.0.1:80", httptest.NewServer(http.HandlerFunc(hello)))
		body, _ := get(t, guard(t, n, c.config, c.env).Transport(egress.Trust{}), "http://db.test")
		st.Equal(t, fmt.Sprint(c), body == "hello", c.open)
	}
}

func TestPooledConnectionServesOnlyTheTrustThatOpenedIt(t *testing.T) {
	n := st.NewInternet(t)
	url := n.Local(hello).URL
	g := guard(t, n, "", "")
	for range 3 {
		_, err := get(t, g.Transport(egress.Trust{Internal: true}), url)
		st.Must(t, err)
	}
	st.Equal(t, "dials", len(n.Dialed()), 1)
	if _, err := get(t, g.Transport(egress.Trust{}), url); !blocked(err) {
		t.Errorf("with no grant: got %v, want a refusal", err)
	}
	g.Reload(settings(t, "allow_internal: [127.0.0.1]"))
	_, err := get(t, g.Transport(egress.Trust{}), url)
	st.Must(t, err)
	g.Reload(egress.Settings{})
	if _, err := get(t, g.Transport(egress.Trust{}), url); !blocked(err) {
		t.Errorf("after the host was taken off the list: got %v, want a refusal", err)
	}
}

func TestProxyCarriesOnlyWhatTheGuardPassed(t *testing.T) {
	n := st.NewInternet(t)
	n.Name("intranet.test", "10.0.0.1")
	n.Serve("direct.test", hello)
	local := n.Local(hello)
	proxy := n.Local(func(w http.ResponseWriter, r *http.Request) {
		switch {
		case r.Header.Get("Proxy-Authorization") != "Basic bWU6cGFzc3dvcmQ=", r.Host == "banned.test:443":
			w.WriteHeader(http.StatusForbidden)
		case r.Method == http.MethodConnect:
			conn, _, _ := http.NewResponseController(w).Hijack()
			fmt.Fprint(conn, "HTTP/1.1 200 OK\r\n\r\ntunnel to ", r.Host)
			conn.Close()
		default:
			fmt.Fprint(w, "proxied ", r.URL)
		}
	})
	t.Setenv("PROXY_PASSWORD", "password")
	g := guard(t, n, fmt.Sprintf("proxy: http://me:${PROXY_PASSWORD}@%s\nno_proxy: [direct.test]\nallow_internal: [%q]",
		proxy.Listener.Addr(), local.Listener.Addr()), "")
	transport := g.Transport(egress.Trust{})
	for url, want := range map[string]string{"http://outside.test/a": "proxied http://outside.test/a", "http://direct.test": "hello", local.URL: "hello"} {
		body, err := get(t, transport, url)
		st.Must(t, err)
		st.Equal(t, url, body, want)
	}
	for _, url := range []string{"http://intranet.test", "http://2130706433", "http://metadata.goog", proxy.URL} {
		if _, err := get(t, transport, url); !blocked(err) {
			t.Errorf("%s: got %v, want a refusal", url, err)
		}
	}
	conn, err := g.DialContext(t.Context(), "tcp", "outside.test:22")
	st.Must(t, err)
	defer conn.Close()
	greeting, _ := io.ReadAll(conn)
	st.Equal(t, "the tunnel's first bytes", string(greeting), "tunnel to outside.test:22")
	if _, err := g.DialContext(t.Context(), "tcp", "banned.test:443"); err == nil || !strings.Contains(err.Error(), "403") {
		t.Errorf("got %v, want the proxy's 403", err)
	}
}
