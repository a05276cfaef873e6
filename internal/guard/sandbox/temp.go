package sandbox

import (
	"os"
	"slices"
	"strings"

	"github.com/toolsidecar/toolsidecar/internal/guard/sandbox/rules"
)

// Temp is a session's temp folder as the file tools reach it. A nil Temp holds no path.
type Temp struct {
	s   *Sandbox
	key spaceKey
}

// Temp returns the temp folder of the commands with this session and root. It makes nothing yet.
func (s *Sandbox) Temp(session, root string) *Temp { return &Temp{s, spaceKey{session, root}} }

// Locate gives the real place of a path that is written as a command would write it: from $TMPDIR, or
// from /tmp where that is the session's own. It gives any other path back as it is.
func (t *Temp) Locate(path string) string {
	if t == nil {
		return path
	}
	start, rest, _ := strings.Cut(path, "/")
	if start != "$TMPDIR" && start != "${TMPDIR}" {
		if !Within("/tmp", path) || Within(t.key.root, path) {
			return path
		}
		rest = strings.TrimLeft(path[len("/tmp"):], "/")
		if name, _, _ := strings.Cut(rest, "/"); !t.standsAtTmp(name) {
			return path
		}
	}
	sp, err := t.s.enter(t.key)
	if err != nil {
		return "/tmp/" + rest // The sidecar is shutting down.
	}
	defer sp.mu.Unlock()
	_ = os.MkdirAll(sp.temp, 0o700) // Opening a file there says what is wrong.
	return sp.temp + "/" + rest
}

// standsAtTmp reports whether /tmp/name can only mean an entry of the session's temp folder.
func (t *Temp) standsAtTmp(name string) bool {
	if name == "." || name == ".." {
		return false
	}
	path := "/tmp/" + name
	opened := slices.Concat(t.s.fixed().toolchains, t.s.fixed().settings, rules.List{{Path: t.key.root}, {Path: t.s.home}})
	if slices.ContainsFunc(opened, func(r rules.Rule) bool { return Within(r.Path, path) || Within(path, r.Path) }) {
		return false
	}
	if dir := t.Dir(); name != "" && exists(path) && (dir == "" || !exists(dir+"/"+name)) {
		return false // Only the machine has it.
	}
	return t.s.Status().Tier == Full
}

// Dir is the folder's real place, or "" if the session has not used it.
func (t *Temp) Dir() string {
	if t == nil {
		return ""
	}
	t.s.mu.Lock()
	defer t.s.mu.Unlock()
	if sp := t.s.spaces[t.key]; sp != nil {
		return sp.temp
	}
	return ""
}

// Contains reports whether a resolved path is the folder or lies in it.
func (t *Temp) Contains(path string) bool {
	dir := t.Dir()
	return dir != "" && Within(dir, path)
}

// SessionView is View with the temp folder open as well.
func (s *Sandbox) SessionView(temp *Temp) *View {
	v := s.View(temp.key.root)
	v.temp = temp
	return v
}
