package files

import (
	"crypto/sha256"
	"os"
	"slices"
	"sync"

	lru "github.com/hashicorp/golang-lru/v2"
)

const (
	// maxSeen bounds the files, of all sessions, whose version is remembered. The one that was least lately used goes first.
	maxSeen = 50_000
	// An entry of the log is a key and a version. The zero version takes the key out.
	entryBytes = 2 * sha256.Size
)

// versions has the version of each file that a session last read or wrote. Each change is appended to a log, which
// outlasts a crash of the sidecar. It is not synced, or every read would wait for the disk.
type versions struct {
	known *lru.Cache[seenKey, version]
	log   string

	mu sync.Mutex
	// room is how many entries may be appended before the log is written anew.
	room int
}

func openVersions(log string) *versions {
	v := &versions{log: log}
	v.known, _ = lru.New[seenKey, version](maxSeen) // It fails only for a size under 1.
	data, _ := os.ReadFile(log)                     // Without it, no session has read anything.
	for entry := range slices.Chunk(data[:len(data)-len(data)%entryBytes], entryBytes) {
		v.apply(seenKey(entry[:sha256.Size]), version(entry[sha256.Size:]))
	}
	return v
}

func (v *versions) apply(key seenKey, now version) {
	if now == (version{}) {
		v.known.Remove(key)
	} else {
		v.known.Add(key, now)
	}
}

// set takes the zero version for a file that the session no longer knows. What cannot be logged is logged with the next change.
func (v *versions) set(key seenKey, now version) {
	v.mu.Lock()
	defer v.mu.Unlock()
	if before, _ := v.known.Get(key); before == now {
		return
	}
	v.apply(key, now)
	mode, entries := os.O_APPEND, slices.Concat(key[:], now[:])
	v.room--
	if v.room < 0 {
		mode, entries, v.room = os.O_TRUNC, nil, maxSeen
		for _, key := range v.known.Keys() {
			known, _ := v.known.Peek(key)
			entries = append(append(entries, key[:]...), known[:]...)
		}
	}
	f, err := os.OpenFile(v.log, os.O_WRONLY|os.O_CREATE|mode, 0o600)
	if err == nil {
		defer f.Close()
		_, err = f.Write(entries)
	}
	if err != nil {
		v.room = 0
	}
}
