package undo

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"syscall"

	"github.com/toolsidecar/toolsidecar/internal/guard/sandbox/rules"
)

const (
	blockSize = 4096
	// maxBuffered is the size of the largest content that is hashed before it is copied.
	maxBuffered = 1 << 20
	// maxParsed is that of the largest file of git's that is read whole.
	maxParsed = 256 << 20
)

// onDisk is the room that a content takes.
func onDisk(size int64) int64 { return (size + blockSize - 1) / blockSize * blockSize }

// blobs are the contents that are kept, each in a file that is named by its digest.
type blobs struct {
	dir   string
	sizes map[digest]int64
	total int64
	// unsynced is shared with the log.
	unsynced unsynced
}

func (b *blobs) open(parent string) error {
	b.dir, b.sizes = filepath.Join(parent, "contents"), map[digest]int64{}
	b.unsynced = unsynced{filepath.Dir(parent): true}
	entries, err := os.ReadDir(b.dir)
	for _, entry := range entries {
		name, _ := hex.DecodeString(entry.Name())
		if info, err := entry.Info(); err == nil && len(name) == sha256.Size && (info.Size() > 0 || digest(name) == sha256.Sum256(nil)) {
			b.sizes[digest(name)] = onDisk(info.Size())
			b.total += onDisk(info.Size())
		} else {
			_ = os.Remove(filepath.Join(b.dir, entry.Name())) // A crash left it, or a power failure emptied it.
		}
	}
	if errors.Is(err, fs.ErrNotExist) {
		return os.MkdirAll(b.dir, 0o700)
	}
	return err
}

func (b *blobs) path(d digest) string { return filepath.Join(b.dir, hex.EncodeToString(d[:])) }

func (b *blobs) has(d digest) bool {
	_, ok := b.sizes[d]
	return ok
}

// restorable reports whether all is kept that it takes to bring a state back.
func (b *blobs) restorable(s state) bool {
	return s.Kind != special && (s.Kind != file || b.has(s.Digest))
}

// read gives a small content, or nil.
func (b *blobs) read(s state) []byte {
	if s.Size > maxParsed {
		return nil
	}
	content, _ := os.ReadFile(b.path(s.Digest))
	return content
}

// copy writes a content out, and fails if it has been damaged.
func (b *blobs) copy(to io.Writer, d digest) error {
	f, err := os.Open(b.path(d))
	if err != nil {
		return err
	}
	defer f.Close()
	hash := sha256.New()
	if _, err := io.Copy(io.MultiWriter(to, hash), f); err != nil {
		return err
	}
	if digest(hash.Sum(nil)) != d {
		return errors.New("its copy in the state folder is damaged")
	}
	return nil
}

var errReplaced = errors.New("it has changed since it was seen")

// keep copies a file of the workspace, and gives its node the digest.
func (b *blobs) keep(root *os.Root, name string, n *node) error {
	// Without O_NONBLOCK, a named pipe that took its place would wait for a writer.
	f, err := root.OpenFile(name, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return err
	}
	defer f.Close()
	info, err := f.Stat()
	if err != nil {
		return err
	}
	// A log that is being written has grown, and the part that was seen is kept.
	grown := n.Digest == digest{} && info.Size() > n.Size
	if !info.Mode().IsRegular() || info.Sys().(*syscall.Stat_t).Ino != n.stamp.Inode || !grown && info.ModTime().UnixNano() != n.Modified {
		return errReplaced
	}
	from := io.LimitReader(f, n.Size)
	if isIndex := path.Base(name) == "index" && gitDirOf(name) != ""; n.Size <= maxBuffered || isIndex && n.Size <= maxParsed {
		content := make([]byte, n.Size)
		if _, err := io.ReadFull(from, content); err != nil {
			return errReplaced
		}
		if n.Digest, from = sha256.Sum256(content), bytes.NewReader(content); isIndex {
			n.Entries = entriesOf(content)
		}
		if b.has(n.Digest) {
			return nil
		}
	}
	d, err := b.add(from)
	if err == nil {
		n.Digest = d
	}
	return err
}

func (b *blobs) add(from io.Reader) (d digest, err error) {
	temp, err := os.OpenFile(filepath.Join(b.dir, "new"), os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return d, err
	}
	hash := sha256.New()
	size, err := io.Copy(io.MultiWriter(temp, hash), from)
	d = digest(hash.Sum(nil))
	if err = errors.Join(err, temp.Close()); err != nil || b.has(d) {
		return d, errors.Join(err, os.Remove(temp.Name()))
	}
	if err := os.Rename(temp.Name(), b.path(d)); err != nil {
		return d, err
	}
	b.unsynced[b.path(d)], b.unsynced[b.dir] = true, true
	b.sizes[d] = onDisk(size)
	b.total += onDisk(size)
	return d, nil
}

// sweep removes every other content.
func (b *blobs) sweep(wanted map[digest]bool) (err error) {
	for d, size := range b.sizes {
		if wanted[d] {
			continue
		}
		if failure := os.Remove(b.path(d)); failure != nil && !errors.Is(failure, fs.ErrNotExist) {
			err = failure
			continue
		}
		delete(b.sizes, d)
		b.total -= size
	}
	return err
}

func anyName(string) bool { return true }

func entriesOf(index []byte) (d digest) {
	entries := rules.ReadIndex(index, anyName)
	if entries == nil {
		return d
	}
	hash := sha256.New()
	for _, e := range entries {
		fmt.Fprintf(hash, "%s\x00%s%d %d\n", e.Path, e.ID, e.Mode, e.Flags)
	}
	return digest(hash.Sum(nil))
}
