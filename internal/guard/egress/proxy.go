package egress

import (
	"bufio"
	"context"
	"crypto/tls"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"os"

	"github.com/toolsidecar/toolsidecar/internal/parse/variable"
)

// maxProxyReply bounds the head of a proxy's answer to CONNECT.
const maxProxyReply = 64 << 10

// Proxy is the URL of a corporate HTTP proxy. The zero Proxy is none.
type Proxy struct{ url *url.URL }

// UnmarshalText reads a URL, after filling in ${NAME} and $NAME from the environment. Empty means no proxy.
func (p *Proxy) UnmarshalText(text []byte) error {
	expanded := os.Expand(string(text), func(name string) string {
		value, _ := variable.FromEnvironment(name) // One config serves machines with and without a proxy.
		return value
	})
	if expanded == "" {
		*p = Proxy{}
		return nil
	}
	u, err := url.Parse(expanded)
	if err != nil || u.Scheme != "http" && u.Scheme != "https" || u.Hostname() == "" {
		return errors.New("want an http or https URL, such as http://proxy.example.com:3128") // The text may hold a password.
	}
	p.url = u
	return nil
}

// Password returns the password in the URL, if any, so that it can be redacted.
func (p Proxy) Password() string {
	if p.url == nil {
		return ""
	}
	password, _ := p.url.User.Password()
	return password
}

// tunnel asks the proxy for a connection to address.
func (r *rules) tunnel(ctx context.Context, address string) (net.Conn, error) {
	proxy := r.Proxy.url
	raw, err := r.Dial(ctx, "tcp", Address(proxy))
	if err != nil {
		return nil, fmt.Errorf("reach the proxy: %w", err)
	}
	stop := context.AfterFunc(ctx, func() { raw.Close() })
	conn := raw
	if proxy.Scheme == "https" {
		conn = tls.Client(raw, &tls.Config{ServerName: proxy.Hostname()})
	}
	request := &http.Request{Method: http.MethodConnect, URL: &url.URL{Opaque: address}, Host: address, Header: http.Header{}}
	if proxy.User != nil {
		request.Header.Set("Proxy-Authorization", "Basic "+base64.StdEncoding.EncodeToString([]byte(proxy.User.Username()+":"+r.Proxy.Password())))
	}
	head := bufio.NewReader(io.LimitReader(conn, maxProxyReply))
	if err = request.Write(conn); err == nil {
		var response *http.Response
		response, err = http.ReadResponse(head, request) //nolint:bodyclose // The body is the tunnel.
		if err == nil && response.StatusCode != http.StatusOK {
			err = fmt.Errorf("it answered %s", response.Status)
		}
	}
	if !stop() {
		err = context.Cause(ctx)
	}
	if err != nil {
		raw.Close()
		return nil, fmt.Errorf("the proxy gave no connection to %s: %w", address, err)
	}
	if head.Buffered() == 0 {
		return conn, nil
	}
	return greeted{conn, io.MultiReader(io.LimitReader(head, int64(head.Buffered())), conn)}, nil
}

// greeted is a tunnel whose first bytes arrived with the proxy's answer.
type greeted struct {
	net.Conn
	r io.Reader
}

func (g greeted) Read(p []byte) (int, error) { return g.r.Read(p) }
