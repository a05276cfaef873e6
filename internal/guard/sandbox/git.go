package sandbox

import (
	"bytes"
	"crypto/sha1"
	"crypto/sha256"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/toolsidecar/toolsidecar/internal/guard/sandbox/rules"
)

// Git is never run in a repository, since it would run what the config there tells it to.

const (
	maxGitFile    = 1 << 20
	maxIndexBytes = 256 << 20
	maxGitDirs    = 200
)

// readSmall reads a regular file that a command may have made, and gives nothing for any other.
func readSmall(path string, limit int64) []byte {
	return readRegular(path, 0, limit)
}

func readRegular(path string, flags int, limit int64) []byte {
	f, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK|flags, 0)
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
	return RealPath(path)
}

func gitDirOf(tree string) string {
	if dir := pointer(filepath.Join(tree, ".git"), "gitdir: "); dir != "" {
		return dir
	}
	return RealPath(filepath.Join(tree, ".git"))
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
	if !isFolder(RealPath(dotGit)) {
		f.rules = append(f.rules, newRule(rules.Protect, dotGit))
		// A linked worktree commits into its main repository. That one's word on who belongs to it counts.
		common := pointer(filepath.Join(dir, "commondir"), "")
		if isRoot && !Within(tree, dir) && pointer(filepath.Join(dir, "gitdir"), "") == dotGit && filepath.Dir(dir) == filepath.Join(common, "worktrees") {
			f.rules = append(f.rules, rules.Rule{Path: common, Effect: rules.Toolchain}, rules.Rule{Path: dir, Effect: rules.Open})
			for _, name := range []string{"objects", "refs", "logs"} {
				f.rules = append(f.rules, rules.Rule{Path: filepath.Join(common, name), Effect: rules.Open})
			}
			f.rules = append(f.rules, newRule(rules.Protect, filepath.Join(dir, "gitdir")))
			f.mainGitDir = common
		}
	} else {
		dir = dotGit // So that a link on the way is pinned.
	}
	dirs := []string{dir}
	for i := 0; i < len(dirs) && i < maxGitDirs; i++ {
		dir := dirs[i]
		below := []string{dir} // A submodule's name may hold slashes.
		if i == 0 && isFolder(RealPath(dir)) || isGitDir(dir) {
			below = []string{filepath.Join(dir, "modules"), filepath.Join(dir, "worktrees")}
			for _, name := range rules.GitControls {
				f.rules = append(f.rules, newRule(rules.Protect, filepath.Join(dir, name)))
			}
			if !exists(filepath.Join(dir, "commondir")) {
				f.gitDirs = append(f.gitDirs, RealPath(dir))
			}
			f.rules = append(f.rules, s.namedInConfig(tree, dir)...)
		} else if i == 0 {
			return
		}
		for _, parent := range below {
			entries, err := os.ReadDir(parent)
			f.missed(RealPath(parent), err)
			for _, entry := range entries {
				if entry.IsDir() {
					dirs = append(dirs, filepath.Join(parent, entry.Name()))
				}
			}
		}
	}
}

// isGitDir tells a submodule's or worktree's git folder from one that only holds such folders. HEAD
// alone would not do, since a command can move it.
func isGitDir(dir string) bool {
	return slices.ContainsFunc([]string{"HEAD", "config", "commondir"}, func(name string) bool {
		info, err := os.Lstat(filepath.Join(dir, name))
		return err == nil && !info.IsDir()
	})
}

// namedInConfig protects the hooks and further config files that a repository's config points to.
func (s *Sandbox) namedInConfig(tree, dir string) (rs rules.List) {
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
			if r := newRule(rules.Protect, s.absolute(tree, value)); !Within(r.Path, tree) {
				rs = append(rs, r)
			}
		case key == "path" && strings.HasPrefix(section, "[include"):
			rs = append(rs, newRule(rules.Protect, s.absolute(dir, value)))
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

func hasBlobID(path string, id []byte) bool {
	content := readSmall(path, maxGitFile)
	hash := sha1.New()
	if len(id) == sha256.Size {
		hash = sha256.New()
	}
	fmt.Fprintf(hash, "blob %d\x00%s", len(content), content)
	return len(content) > 0 && bytes.Equal(hash.Sum(nil), id)
}
