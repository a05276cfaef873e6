package sqldb

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"hash"
	"io"
	"sync"
)

// A Digester has the key of a store, so its digests are the same on every sidecar that shares that.
type Digester struct {
	key []byte
	// macs holds HMACs with the key, since making one costs more than most digests.
	macs sync.Pool
}

// Digest is a keyed hash of the parts. Unlike a plain hash, it does not let someone who sees it
// test guesses at a secret among them.
func (d *Digester) Digest(parts ...string) string {
	mac, _ := d.macs.Get().(hash.Hash)
	if mac == nil {
		mac = hmac.New(sha256.New, d.key)
	}
	defer d.macs.Put(mac)
	mac.Reset()
	scratch := make([]byte, 0, sha256.Size)
	for _, part := range parts {
		mac.Write(binary.BigEndian.AppendUint64(scratch, uint64(len(part))))
		_, _ = io.WriteString(mac, part)
	}
	return hex.EncodeToString(mac.Sum(scratch)[:20])
}
