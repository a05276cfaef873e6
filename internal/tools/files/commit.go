package files

import (
	"bytes"
	"crypto/rand"
	"crypto/sha256"
	"encoding/gob"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

// A transaction is changes that are made wholly or not at all. Each file is written beside its place and then renamed,
// so a reader finds the old file or the new one. The transaction is saved first, so that it can be rolled back after a crash.
type transaction struct {
	Steps []step
	// Folders are those that it makes, the outer ones first.
	Folders []place
}

// A place is a resolved path, with the folder that it is opened from.
type place struct{ Base, Path string }

// A step is one file's part. Staged and Backup are names beside it, for the new file and the old one.
type step struct {
	Where          place
	Staged, Backup string
	Existed        bool
	Digest         [sha256.Size]byte
}

// doneSuffix marks the saved transaction whose files are all in place.
const doneSuffix = ".done"

func tempName() string { return ".sidecar-" + rand.Text()[:12] }

func (t tree) transaction(changes []*change) (tx transaction) {
	for _, c := range changes {
		s := step{Where: place{t.base(c.resolved), c.resolved}, Existed: c.old != nil}
		if c.exists {
			s.Staged, s.Digest = tempName(), sha256.Sum256(c.content)
		}
		if s.Existed && (len(changes) > 1 || !c.exists) {
			s.Backup = tempName()
		}
		tx.Steps = append(tx.Steps, s)
		for dir := filepath.Dir(c.resolved); !s.Existed && len(dir) > len(s.Where.Base); dir = filepath.Dir(dir) {
			if _, err := t.lstat(dir); err == nil || slices.Contains(tx.Folders, place{s.Where.Base, dir}) {
				break
			}
			tx.Folders = append(tx.Folders, place{s.Where.Base, dir})
		}
	}
	slices.SortFunc(tx.Folders, func(a, b place) int { return strings.Compare(a.Path, b.Path) })
	return tx
}

// in opens the place's folder, and gives do its name there.
func (p place) in(do func(dir *os.Root, name string) error) error {
	dir, err := tree{root: p.Base}.openFolder(filepath.Dir(p.Path))
	if err != nil {
		return err
	}
	defer dir.Close()
	return do(dir, filepath.Base(p.Path))
}

// commit makes all the changes or none. The transaction is saved in the file while it lasts.
func (t tree) commit(changes []*change, file string) error {
	tx := t.transaction(changes)
	var saved bytes.Buffer
	_ = gob.NewEncoder(&saved).Encode(tx) // It holds only plain values.
	// One file is whole in any case, and deleting one must work on a full disk.
	if err := os.WriteFile(file, saved.Bytes(), 0o600); err != nil && len(changes) > 1 {
		return explain(changes[0].path, err)
	}
	if err := tx.apply(changes); err != nil {
		_ = tx.rollBack() // What cannot be taken back keeps its backup.
		_ = os.Remove(file)
		return err
	}
	_ = os.Rename(file, file+doneSuffix)
	tx.dropBackups()
	_ = os.Remove(file + doneSuffix)
	return nil
}

// Recover makes the patch that was saved in the file whole or absent, if a crash cut one short.
func Recover(file string) error {
	for _, name := range []string{file, file + doneSuffix} {
		saved, err := os.ReadFile(name)
		if errors.Is(err, fs.ErrNotExist) {
			continue
		}
		var tx transaction
		switch {
		case err != nil:
		case gob.NewDecoder(bytes.NewReader(saved)).Decode(&tx) != nil: // It had not begun.
		case name == file:
			err = tx.rollBack()
		default:
			tx.dropBackups()
		}
		return errors.Join(err, os.Remove(name))
	}
	return nil
}

func (tx transaction) apply(changes []*change) error {
	for _, folder := range tx.Folders {
		_ = folder.in(func(dir *os.Root, name string) error { return dir.Mkdir(name, 0o777) }) // Staging a file there says what is wrong.
	}
	for i, s := range tx.Steps {
		if s.Staged == "" {
			continue
		}
		if err := s.Where.in(func(dir *os.Root, _ string) error { return changes[i].stage(dir, s.Staged) }); err != nil {
			return explain(changes[i].path, err)
		}
	}
	for i, s := range tx.Steps {
		if err := s.Where.in(s.swap); err != nil {
			return explain(changes[i].path, err)
		}
	}
	return nil
}

func (c *change) stage(dir *os.Root, name string) error {
	mode := fs.FileMode(0o666)
	if c.like != nil {
		mode = 0o600 // Until it has the old file's.
	}
	f, err := dir.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, mode)
	if err != nil {
		return err
	}
	defer f.Close()
	if _, err := f.Write(c.content); err != nil {
		return err
	}
	like := c.like
	if like == nil {
		if like, err = f.Stat(); err != nil {
			return err
		}
	}
	owner := like.Sys().(*syscall.Stat_t)
	_ = f.Chown(int(owner.Uid), int(owner.Gid)) // Only root may give a file away.
	for name, value := range c.attributes {
		_ = unix.Fsetxattr(int(f.Fd()), name, value, 0) // Those that the system sets itself are refused.
	}
	if mode = like.Mode().Perm(); c.executable != nil && *c.executable {
		mode |= mode & 0o444 >> 2
	} else if c.executable != nil {
		mode &^= 0o111
	}
	if err := f.Chmod(mode); err != nil && !errors.Is(err, errors.ErrUnsupported) {
		return err
	}
	return errors.Join(f.Sync(), f.Close())
}

// attributesOf gives a file's extended attributes, but for the capabilities, which a write takes away.
func attributesOf(path string) map[string][]byte {
	size, _ := unix.Llistxattr(path, nil)
	if size <= 0 {
		return nil
	}
	buffer := make([]byte, 64<<10) // The most that Linux takes for a list or a value.
	size, _ = unix.Llistxattr(path, buffer)
	attributes := map[string][]byte{}
	for name := range strings.SplitSeq(string(buffer[:max(size, 0)]), "\x00") {
		if n, err := unix.Lgetxattr(path, name, buffer); err == nil && name != "security.capability" {
			attributes[name] = bytes.Clone(buffer[:n])
		}
	}
	return attributes
}

func (s step) swap(dir *os.Root, name string) error {
	// A file system without hard links costs a moment in which the file is missing.
	if s.Backup != "" && (s.Staged == "" || dir.Link(name, s.Backup) != nil) {
		if err := dir.Rename(name, s.Backup); err != nil {
			return err
		}
	}
	if s.Staged == "" {
		return nil
	}
	return dir.Rename(s.Staged, name)
}

// rollBack works from any point of apply. It leaves a file alone that somebody has changed since.
func (tx transaction) rollBack() (failure error) {
	for _, s := range slices.Backward(tx.Steps) {
		if err := s.Where.in(s.takeBack); err != nil && !errors.Is(err, fs.ErrNotExist) {
			failure = err
		}
	}
	for _, folder := range slices.Backward(tx.Folders) {
		_ = folder.in((*os.Root).Remove) // It stays if it is in use.
	}
	return failure
}

func (s step) takeBack(dir *os.Root, name string) error {
	_, err := dir.Lstat(name)
	missing := errors.Is(err, fs.ErrNotExist)
	isNew := s.Staged != "" && dir.Remove(s.Staged) != nil && hasDigest(dir, name, s.Digest)
	switch {
	case s.Backup != "" && (missing || isNew):
		return dir.Rename(s.Backup, name)
	case s.Backup != "":
		return dir.Remove(s.Backup)
	case isNew && !s.Existed:
		return dir.Remove(name)
	}
	return nil
}

func hasDigest(dir *os.Root, name string, digest [sha256.Size]byte) bool {
	f, err := dir.OpenFile(name, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return false
	}
	defer f.Close()
	hash := sha256.New()
	_, err = io.Copy(hash, io.LimitReader(f, 4*maxPatchedBytes))
	return err == nil && bytes.Equal(hash.Sum(nil), digest[:])
}

func (tx transaction) dropBackups() {
	for _, s := range tx.Steps {
		if s.Backup != "" {
			_ = s.Where.in(func(dir *os.Root, _ string) error { return dir.Remove(s.Backup) })
		}
	}
}
