package server

import (
	"context"
	"crypto/tls"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"strings"
	"time"
)

// Listen opens "unix://PATH" or a TCP address, for gRPC.
func Listen(ctx context.Context, address string, files TLSFiles) (net.Listener, error) {
	if path, ok := strings.CutPrefix(address, "unix:"); ok {
		return listenUnix(ctx, strings.TrimPrefix(path, "//"))
	}
	return ListenTCP(ctx, address, files, "h2")
}

// ListenTCP opens HOST:PORT, with TLS for the protocol if there are files. Beyond loopback there must be.
func ListenTCP(ctx context.Context, address string, files TLSFiles, protocol string) (net.Listener, error) {
	addr, err := net.ResolveTCPAddr("tcp", strings.TrimPrefix(address, "tcp://"))
	if err != nil {
		return nil, fmt.Errorf("listen on %q: want HOST:PORT: %w", address, err)
	}
	if files != (TLSFiles{}) {
		config, err := files.config(protocol)
		if err != nil {
			return nil, err
		}
		return tls.Listen("tcp", addr.String(), config)
	}
	if !addr.IP.IsLoopback() {
		return nil, fmt.Errorf("listen on %s: an address beyond loopback needs TLS; pass --tls-cert and --tls-key, or use 127.0.0.1:%d", address, addr.Port)
	}
	return new(net.ListenConfig).Listen(ctx, "tcp", addr.String())
}

// listenUnix replaces a socket that nobody answers on, and nothing else.
func listenUnix(ctx context.Context, path string) (net.Listener, error) {
	path, err := filepath.Abs(path)
	if err != nil {
		return nil, err
	}
	if len(path) > 107 {
		return nil, fmt.Errorf("listen on %s: the path is too long for a Unix socket; use one of at most 103 bytes", path)
	}
	if info, err := os.Lstat(path); err == nil {
		if info.Mode().Type() != fs.ModeSocket {
			return nil, fmt.Errorf("listen on %s: a file that is no socket is in the way", path)
		}
		if conn, err := (&net.Dialer{Timeout: time.Second}).DialContext(ctx, "unix", path); err == nil {
			conn.Close()
			return nil, fmt.Errorf("listen on %s: another program is listening there", path)
		}
		if err := os.Remove(path); err != nil {
			return nil, err
		}
	}
	l, err := new(net.ListenConfig).Listen(ctx, "unix", path)
	if err != nil {
		return nil, err
	}
	if err := os.Chmod(path, 0o600); err != nil {
		l.Close()
		return nil, err
	}
	return l, nil
}

// Address is what a gRPC client dials to reach the listener.
func Address(l net.Listener) string {
	if l.Addr().Network() != "unix" {
		return l.Addr().String()
	}
	// gRPC reads the address as a URL. Spaces pass as they are.
	return "unix://" + strings.NewReplacer("%", "%25", "?", "%3F", "#", "%23").Replace(l.Addr().String())
}
