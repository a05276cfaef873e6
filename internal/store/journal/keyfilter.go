package journal

import (
	"context"
	"hash/maphash"
	"sync/atomic"

	"github.com/toolsidecar/toolsidecar/internal/store/sqldb"
)

// A keyFilter is a Bloom filter of the idempotency keys in the store. Most keys are new, and it
// spares them their lookups. It never forgets, so after some ten million keys it spares few, until
// the next start. A nil filter knows nothing, as a sidecar that shares its store must assume.
type keyFilter struct {
	seed   maphash.Seed
	words  []atomic.Uint64
	loaded atomic.Bool
}

func newKeyFilter() *keyFilter {
	return &keyFilter{seed: maphash.MakeSeed(), words: make([]atomic.Uint64, 1<<18)}
}

// bits takes the session and the key as their columns hold them.
func (f *keyFilter) bits(session, key string) (word *atomic.Uint64, mask uint64) {
	h := maphash.Comparable(f.seed, [2]string{session, key})
	for range 4 {
		mask, h = mask|1<<(h%64), h/64
	}
	return &f.words[h%uint64(len(f.words))], mask
}

// add must come before the key's row is written.
func (f *keyFilter) add(session, key string) {
	if f != nil {
		word, mask := f.bits(session, key)
		word.Or(mask)
	}
}

// isNew reports whether the store certainly has no row of the key.
func (f *keyFilter) isNew(session, key string) bool {
	if f == nil || !f.loaded.Load() {
		return false
	}
	word, mask := f.bits(session, key)
	return word.Load()&mask != mask
}

// load adds the keys that were there before. Calls may go on meanwhile. If it fails, every key is looked up.
func (f *keyFilter) load(ctx context.Context, c sqldb.Conn) {
	var session, key string
	err := c.Each(`SELECT session, key FROM keys`, nil, []any{&session, &key}, func() error {
		f.add(session, key)
		return ctx.Err()
	})
	f.loaded.Store(err == nil)
}
