package sandbox

import (
	"io/fs"
	"syscall"
	"time"
)

// changeTime is when a file last changed. Unlike the time of modification, no program can set it back.
func changeTime(info fs.FileInfo) time.Time {
	return time.Unix(info.Sys().(*syscall.Stat_t).Ctim.Unix())
}
