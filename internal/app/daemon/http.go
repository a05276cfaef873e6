package daemon

import (
	"context"
	"log/slog"
	"net"
	"net/http"
	"time"

	"github.com/toolsidecar/toolsidecar/internal/serve/server"
)

// listenHTTP opens the --http address, if there is one. Later steps add their routes to d.mux.
func (d *Daemon) listenHTTP() error {
	d.mux = http.NewServeMux()
	if d.options.HTTP == "" {
		return nil
	}
	l, err := server.ListenTCP(d.life, d.options.HTTP, d.options.TLS, "http/1.1")
	if err != nil {
		return err
	}
	if d.httpListener, d.URL = l, "http://"+l.Addr().String(); d.options.TLS != (server.TLSFiles{}) {
		d.URL = "https://" + l.Addr().String()
	}
	d.onClose(func() error { _ = l.Close(); return nil }) // The server has closed it, if it ever served.
	return nil
}

func (d *Daemon) serveHTTP() error {
	if d.httpListener == nil {
		return nil
	}
	s := &http.Server{
		Handler:           d.mux,
		ReadHeaderTimeout: 10 * time.Second,
		IdleTimeout:       2 * time.Minute,
		ErrorLog:          slog.NewLogLogger(d.log.Handler(), slog.LevelDebug),
		BaseContext:       func(net.Listener) context.Context { return d.life },
	}
	d.workers.Go(func() { _ = s.Serve(d.httpListener) }) // It ends only by the shutdown below.
	d.workers.Go(func() {
		<-d.life.Done()
		ctx, cancel := context.WithTimeout(context.Background(), time.Second)
		defer cancel()
		if s.Shutdown(ctx) != nil {
			_ = s.Close()
		}
	})
	return nil
}
