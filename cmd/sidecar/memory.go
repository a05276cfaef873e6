package main

import (
	"os"
	"runtime/debug"
	"time"
)

// ballast is never touched, so it takes no memory. It counts as live, and the sidecar's own heap is so
// small that without it the collector would run every few hundred calls.
var ballast []byte

// relaxCollector trades some megabytes under load for speed, unless the operator has set the collector.
func relaxCollector() {
	if ballast == nil && os.Getenv("GOGC") == "" && os.Getenv("GOMEMLIMIT") == "" {
		ballast = make([]byte, 24<<20)
		time.AfterFunc(time.Second, debug.FreeOSMemory) // Gives back what the start used.
	}
}
