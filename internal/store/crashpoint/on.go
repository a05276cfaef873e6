//go:build crashpoints

package crashpoint

import (
	"os"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"
)

var passed atomic.Int64

// Reach kills the process if SIDECAR_CRASH_AT is "name:N" and this is the Nth time.
func Reach(name Point) {
	want, count, _ := strings.Cut(os.Getenv("SIDECAR_CRASH_AT"), ":")
	if Point(want) == name && strconv.FormatInt(passed.Add(1), 10) == count {
		_ = syscall.Kill(os.Getpid(), syscall.SIGKILL)
		select {}
	}
}
