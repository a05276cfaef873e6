package sandbox

import (
	"bytes"
	"crypto/sha1"
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
)

// Git's files are read here and never by git, which would run what a repository's config tells it to.

// gitControls are the entries of a git folder that decide what git runs.
var gitControls = []string{"hooks", "config", "config.worktree", "commondir"}

const (
	maxGitFile    = 1 << 20
	maxIndexBytes = 256 << 20
	maxGitDirs    = 200
)

// runsGit reports whether a path is a .git itself, or one of the controls in one.
func runsGit(path string) bool {
	_, inside, found := strings.Cut(strings.ToLower(path)+"/", "/.git/")
	names := strings.Split(inside, "/")
	if names[0] != "modules" && names[0] != "worktrees" {
		names = names[:1]
	}
	return found && (inside == "" || slices.ContainsFunc(names, func(name string) bool { return slices.Contains(gitControls, name) }))
}

// readSmall reads a regular file that a command may have made, and gives nothing for any other.
func readSmall(path string, limit int64) []byte {
	f, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return nil
	}
	defer f.Close()
	info, err := f.Stat()
	if err != nil || !info.Mode().IsRegular() || info.Size() > limit {
		return nil
	}
	data := make([]byte, info.Size())
	n, _ := io.ReadFull(f, data)
	return data[:n]
}

// pointer reads a file that names a path, relative to its own folder.
func pointer(file, prefix string) string {
	path, ok := strings.CutPrefix(strings.TrimSpace(string(readSmall(file, 8192))), prefix)
	if !ok || path == "" {
		return ""
	}
	if !filepath.IsAbs(path) {
		path = filepath.Dir(file) + "/" + path
	}
	return Resolve(path)
}

func gitDirOf(tree string) string {
	if dir := pointer(filepath.Join(tree, ".git"), "gitdir: "); dir != "" {
		return dir
	}
	return Resolve(filepath.Join(tree, ".git"))
}

// workTree is the nearest folder above the path that has a .git, or empty.
func workTree(path string) string {
	for path != "/" {
		if path = filepath.Dir(path); exists(filepath.Join(path, ".git")) {
			return path
		}
	}
	return ""
}

func (s *Sandbox) surveyRepository(f *findings, tree string, isRoot bool) {
	dotGit, dir := filepath.Join(tree, ".git"), gitDirOf(tree)
	if !isFolder(Resolve(dotGit)) {
		f.rules = append(f.rules, newRule(protect, dotGit))
		// A linked worktree commits into its main repository. That one's word on who belongs to it counts.
		common := pointer(filepath.Join(dir, "commondir"), "")
		if isRoot && !Within(tree, dir) && pointer(filepath.Join(dir, "gitdir"), "") == dotGit && filepath.Dir(dir) == filepath.Join(common, "worktrees") {
			f.rules = append(f.rules, rule{path: common, effect: toolchain}, rule{path: dir, effect: open})
			for _, name := range []string{"objects", "refs", "logs"} {
				f.rules = append(f.rules, rule{path: filepath.Join(common, name), effect: open})
			}
			f.rules = append(f.rules, newRule(protect, filepath.Join(dir, "gitdir")))
		}
	} else {
		dir = dotGit // So that a link on the way is pinned.
	}
	dirs := []string{dir}
	for i := 0; i < len(dirs) && i < maxGitDirs; i++ {
		dir := dirs[i]
		below := []string{dir} // A submodule's name may hold slashes.
		if exists(filepath.Join(dir, "HEAD")) {
			below = []string{filepath.Join(dir, "modules"), filepath.Join(dir, "worktrees")}
			for _, name := range gitControls {
				f.rules = append(f.rules, newRule(protect, filepath.Join(dir, name)))
			}
			if !exists(filepath.Join(dir, "commondir")) {
				f.gitDirs = append(f.gitDirs, Resolve(dir))
			}
			f.rules = append(f.rules, s.namedInConfig(tree, dir)...)
		} else if i == 0 {
			return
		}
		for _, parent := range below {
			entries, _ := os.ReadDir(parent)
			for _, entry := range entries {
				if entry.IsDir() {
					dirs = append(dirs, filepath.Join(parent, entry.Name()))
				}
			}
		}
	}
}

// namedInConfig protects the hooks and further config files that a repository's config points to.
func (s *Sandbox) namedInConfig(tree, dir string) (rs rules) {
	var section string
	for line := range strings.Lines(string(readSmall(filepath.Join(dir, "config"), maxGitFile))) {
		if line = strings.TrimSpace(line); strings.HasPrefix(line, "[") {
			section = strings.ToLower(line)
		}
		key, value, _ := strings.Cut(line, "=")
		key, value = strings.ToLower(strings.TrimSpace(key)), strings.Trim(value, ` "`+"\t")
		switch {
		case value == "":
		case key == "hookspath":
			if filepath.Base(value) == "_" { // Husky's stubs there run the scripts one folder up.
				value = filepath.Dir(value)
			}
			if r := newRule(protect, s.absolute(tree, value)); !Within(r.path, tree) {
				rs = append(rs, r)
			}
		case key == "path" && strings.HasPrefix(section, "[include"):
			rs = append(rs, newRule(protect, s.absolute(dir, value)))
		}
	}
	return rs
}

// completeGitDirs makes the hooks and config that a repository lacks, since only what exists can be
// made read-only.
func completeGitDirs(root string, dirs []string) {
	for _, dir := range dirs {
		inRoot(root, dir, func(r *os.Root, dir string) {
			_ = r.Mkdir(filepath.Join(dir, "hooks"), 0o755)
			if f, err := r.OpenFile(filepath.Join(dir, "config"), os.O_CREATE|os.O_EXCL, 0o644); err == nil {
				f.Close()
			}
		})
	}
}

// removeRedirects removes a commondir that a command gave a repository. It would make git take its
// hooks and config from another folder, and cannot be made read-only beforehand.
func removeRedirects(root string, dirs []string) (removed []string) {
	for _, dir := range dirs {
		if path := filepath.Join(dir, "commondir"); exists(path) {
			inRoot(root, path, func(r *os.Root, name string) {
				if r.Remove(name) == nil {
					removed = append(removed, name)
				}
			})
		}
	}
	return removed
}

func inRoot(root, path string, do func(r *os.Root, name string)) {
	name, err := filepath.Rel(root, path)
	if err != nil {
		return
	}
	if r, err := os.OpenRoot(root); err == nil {
		defer r.Close()
		do(r, name)
	}
}

// indexEntry gives the id of the content that git's index holds for a file, or nil.
func indexEntry(path string) []byte {
	tree := workTree(path)
	if tree == "" {
		return nil
	}
	index, name := readSmall(filepath.Join(gitDirOf(tree), "index"), maxIndexBytes), strings.TrimPrefix(path[len(tree):], "/")
	// The index does not say which hash it uses. Read with the wrong one, its names do not fit their lengths.
	if id := findInIndex(index, name, sha1.Size); id != nil {
		return id
	}
	return findInIndex(index, name, sha256.Size)
}

// findInIndex reads versions 2 to 4 of the format that gitformat-index(5) describes.
func findInIndex(index []byte, want string, idSize int) []byte {
	const headerSize, statSize, extended, lengthMask = 12, 40, 0x4000, 0xfff
	if len(index) < headerSize || string(index[:4]) != "DIRC" {
		return nil
	}
	version, rest := binary.BigEndian.Uint32(index[4:]), index[headerSize:]
	var name []byte
	for range binary.BigEndian.Uint32(index[8:]) {
		start := statSize + idSize + 2
		if len(rest) < start+3 {
			return nil
		}
		flags := binary.BigEndian.Uint16(rest[start-2:])
		if flags&extended != 0 {
			start += 2
		}
		drop := len(name)
		if version == 4 { // A name is the last one less so many bytes, plus a suffix.
			for drop = int(rest[start] & 0x7f); rest[start]&0x80 != 0 && start+1 < len(rest) && drop <= len(name); {
				start++
				drop = (drop+1)<<7 | int(rest[start]&0x7f)
			}
			start++
		}
		length := bytes.IndexByte(rest[start:], 0)
		if length < 0 || drop > len(name) {
			return nil
		}
		name = append(name[:len(name)-drop], rest[start:start+length]...)
		if int(flags&lengthMask) != min(len(name), lengthMask) {
			return nil
		}
		if string(name) == want {
			return rest[statSize : statSize+idSize]
		}
		end := start + length + 1
		if version != 4 {
			end = (end + 7) &^ 7
		}
		rest = rest[min(end, len(rest)):]
	}
	return nil
}

func hasBlobID(path string, id []byte) bool {
	content := readSmall(path, maxGitFile)
	hash := sha1.New()
	if len(id) == sha256.Size {
		hash = sha256.New()
	}
	fmt.Fprintf(hash, "blob %d\x00%s", len(content), content)
	return len(content) > 0 && bytes.Equal(hash.Sum(nil), id)
}
