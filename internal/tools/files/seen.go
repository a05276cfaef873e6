package files

import (
	"crypto/sha256"
	"fmt"
	"io"
	"io/fs"

	"github.com/toolsidecar/toolsidecar/internal/tool"
)

// A seenKey names a resolved path as one session knows it.
type seenKey [sha256.Size]byte

func (w *workspace) keyOf(call *tool.Call, resolved string) seenKey {
	return sha256.Sum256([]byte(w.Digest("seen file", call.Session.Principal, call.Session.ID, resolved)))
}

// A version identifies what a file holds.
type version [sha256.Size]byte

// versionOf goes by the content, or for a large file by its size and time.
func versionOf(f io.ReaderAt, info fs.FileInfo) version {
	hash := sha256.New()
	if info.Size() > maxComparedBytes {
		fmt.Fprintln(hash, info.Size(), info.ModTime().UnixNano())
	} else {
		_, _ = io.CopyBuffer(hash, io.NewSectionReader(f, 0, info.Size()), make([]byte, min(info.Size()+1, 32<<10))) // A part differs from the whole.
	}
	return version(hash.Sum(nil))
}

// isStale reports whether a file has changed since the session last read or wrote it.
func (w *workspace) isStale(t tree, call *tool.Call, c *change) bool {
	seen, ok := w.seen.known.Get(w.keyOf(call, c.resolved))
	if !ok || c.old == nil {
		return false
	}
	f, info, err := t.openFile(c.path, c.resolved)
	if err != nil {
		return true
	}
	defer f.Close()
	return versionOf(f, info) != seen
}

// noteWritten makes what a call has written the version that its session knows.
func (w *workspace) noteWritten(call *tool.Call, c *change) {
	if c.exists && len(c.content) <= maxComparedBytes {
		w.seen.set(w.keyOf(call, c.resolved), sha256.Sum256(c.content))
	} else {
		w.seen.set(w.keyOf(call, c.resolved), version{})
	}
}
