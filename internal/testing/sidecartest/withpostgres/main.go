// Command withpostgres runs a command beside one PostgreSQL server, which all its tests share.
package main

import (
	"context"
	"errors"
	"log"
	"os"
	"os/exec"
	"os/signal"
	"syscall"

	"github.com/toolsidecar/toolsidecar/internal/testing/sidecartest"
)

func main() {
	if err := run(os.Args[1], os.Args[2:]); err != nil {
		log.Fatal(err)
	}
}

func run(program string, args []string) error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	dir, err := os.MkdirTemp("", "pg")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.Stdout, cmd.Stderr = os.Stdout, os.Stderr
	server, err := sidecartest.NewPostgres(dir)
	if errors.Is(err, sidecartest.ErrNoPostgres) {
		return cmd.Run() // The tests that need it say so.
	}
	if err != nil {
		return err
	}
	defer server.Stop()
	cmd.Env = append(os.Environ(), sidecartest.ServerVariable+"="+server.URL)
	return cmd.Run()
}
