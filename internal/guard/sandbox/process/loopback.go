package process

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"os"
	"syscall"

	"github.com/toolsidecar/toolsidecar/internal/guard/sandbox/helper"
)

// socket makes a TCP socket in the network of the supervisor's commands.
func (sv *Supervisor) socket(ctx context.Context, family uint32) (*os.File, error) {
	r, err := sv.ask(ctx, helper.Socket, family)
	if err != nil {
		return nil, err
	}
	if len(r.fds) != 1 {
		return nil, errors.New("the sandbox could not make a socket")
	}
	return os.NewFile(uintptr(r.fds[0]), "socket"), nil
}

// listenInside listens on the loopback of the supervisor's commands. Port 0 is any that is free.
func (sv *Supervisor) listenInside(ctx context.Context, port int) (net.Listener, error) {
	socket, err := sv.socket(ctx, syscall.AF_INET)
	if err != nil {
		return nil, err
	}
	defer socket.Close()
	fd := int(socket.Fd())
	_ = syscall.SetsockoptInt(fd, syscall.SOL_SOCKET, syscall.SO_REUSEADDR, 1)
	if err := syscall.Bind(fd, &syscall.SockaddrInet4{Port: port, Addr: [4]byte{127, 0, 0, 1}}); err != nil {
		return nil, err
	}
	if err := syscall.Listen(fd, maxProxyConnections); err != nil {
		return nil, err
	}
	return net.FileListener(socket)
}

// Dial connects to a port of the command's loopback, or returns nil if nothing listens there.
func (p *Process) Dial(ctx context.Context, port int) net.Conn {
	return p.supervisor.dialLoopback(ctx, "localhost", port)
}

func (sv *Supervisor) dialLoopback(ctx context.Context, name string, port int) net.Conn {
	hosts := []string{name}
	if name == "localhost" {
		hosts = LoopbackNames[1:]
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
		if conn := sv.connect(ctx, family, to); conn != nil {
			return conn
		}
	}
	return nil
}

func (sv *Supervisor) connect(ctx context.Context, family uint32, to syscall.Sockaddr) net.Conn {
	socket, err := sv.socket(ctx, family)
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
