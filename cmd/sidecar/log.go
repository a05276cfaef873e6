package main

import (
	"log/slog"
	"os"

	"golang.org/x/term"
)

// newLogger logs to standard error: readable on a terminal, and JSON elsewhere.
func newLogger(level slog.Level) *slog.Logger {
	options := &slog.HandlerOptions{Level: level}
	if term.IsTerminal(int(os.Stderr.Fd())) {
		return slog.New(slog.NewTextHandler(os.Stderr, options))
	}
	return slog.New(slog.NewJSONHandler(os.Stderr, options))
}
