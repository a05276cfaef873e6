package rules

import (
	"cmp"
	"path/filepath"
	"slices"
	"strings"

	"github.com/toolsidecar/toolsidecar/internal/guard/sandbox/helper"
)

// A Disk tells what is there just now.
type Disk interface {
	Exists(path string) bool
	// MayExist is also true where that cannot be told.
	MayExist(path string) bool
	// Entries names what a folder holds, but for symbolic links. What it leaves out stays closed.
	Entries(dir string) []string
}

// Confinement turns sorted rules into what a helper applies, and says where the command will find
// the temp folder.
func (rs List) Confinement(disk Disk, isolated bool, temp string, links []helper.Link) (_ *helper.Confinement, tempPath string) {
	c := &helper.Confinement{Isolated: isolated}
	tempPath = temp
	if c.Isolated && rs.At("/tmp") < ReadOnly {
		tempPath = "/tmp"
	}
	for _, r := range rs {
		was, is := rs.Above(r.Path), rs.At(r.Path)
		known := slices.ContainsFunc(c.Mounts, func(m helper.Mount) bool { return m.Path == r.Path })
		switch {
		case c.Isolated && is < Writable && r.Effect <= Protect && len(r.Via) > 0 && disk.Exists(r.Path):
			for _, link := range r.Via {
				c.Pins = append(c.Pins, rs.renamable(link)...)
			}
		case !c.Isolated && is < was:
			continue // Landlock takes nothing away inside a folder that it has opened.
		}
		exists := disk.Exists
		if is < was {
			exists = disk.MayExist // A running command may have barred the way to it just now.
		}
		switch {
		case known || was == is || was < ReadOnly && is < ReadOnly || r.Effect != Toolchain && !exists(r.Path):
		case is == Writable:
			c.Mounts = append(c.Mounts, helper.Mount{Kind: helper.Write, Path: r.Path})
		case !c.Isolated:
			c.Mounts = append(c.Mounts, rs.readAround(disk, r.Path)...)
		case is == ReadOnly:
			c.Mounts = append(c.Mounts, helper.Mount{Kind: helper.Read, Path: r.Path})
		default:
			c.Mounts = append(c.Mounts, helper.Mount{Kind: helper.Empty, Path: r.Path})
		}
		if c.Isolated && is < was && exists(r.Path) {
			c.Pins = append(c.Pins, rs.renamable(filepath.Dir(r.Path))...)
		}
	}
	c.SocketDir = tempPath
	own := []helper.Mount{{Kind: helper.Devices, Path: "/dev"}, {Kind: helper.Write, Path: tempPath, Source: temp}}
	if tempPath == "/tmp" {
		own = append(own, foldersInTemp(c.Mounts)...)
	}
	c.Mounts = append(own, c.Mounts...)
	slices.SortStableFunc(c.Mounts, func(a, b helper.Mount) int { return cmp.Compare(len(a.Path), len(b.Path)) })
	// A pin hides the folders in it from the next, so the deepest comes first.
	slices.Sort(c.Pins)
	c.Pins = slices.Compact(c.Pins)
	slices.Reverse(c.Pins)
	if c.Isolated {
		c.Base, c.Mounts = rs.splitBase(c.Mounts)
		c.Links = slices.DeleteFunc(slices.Clone(links), func(l helper.Link) bool { return rs.Above(l.Path) >= ReadOnly })
	}
	return c, tempPath
}

// splitBase picks the mounts that may be made before the command is known: the devices and the
// toolchains, unless they lie in another mount. Whatever protects a path waits for the dispatch,
// since a file that is saved by rename loses its mount.
func (rs List) splitBase(mounts []helper.Mount) (base, rest []helper.Mount) {
	for _, m := range mounts {
		fixed := m.Kind == helper.Devices || m.Kind == helper.Read && m.Path != "/" && rs.Above(m.Path) == Outside &&
			slices.ContainsFunc(rs, func(r Rule) bool { return r.Path == m.Path && r.Effect == Toolchain })
		if fixed && !slices.ContainsFunc(rest, func(outer helper.Mount) bool { return Within(outer.Path, m.Path) }) {
			base = append(base, m)
		} else {
			rest = append(rest, m)
		}
	}
	return base, rest
}

// renamable lists the path and the folders above it, as far as a command could rename them.
func (rs List) renamable(path string) (paths []string) {
	for ; path != "/"; path = filepath.Dir(path) {
		if rs.Above(path) == Writable {
			paths = append(paths, path)
		}
	}
	return paths
}

// foldersInTemp keeps the folders above a mount under /tmp from being writable ones of the session's.
func foldersInTemp(mounts []helper.Mount) (folders []helper.Mount) {
	for _, m := range mounts {
		rest, inTemp := strings.CutPrefix(m.Path, "/tmp/")
		name, _, deeper := strings.Cut(rest, "/")
		taken := func(m helper.Mount) bool { return m.Path == "/tmp/"+name }
		if inTemp && deeper && !slices.ContainsFunc(mounts, taken) && !slices.ContainsFunc(folders, taken) {
			folders = append(folders, helper.Mount{Kind: helper.Folder, Path: "/tmp/" + name})
		}
	}
	return folders
}

// readAround makes a path readable but for what is hidden in it, by naming everything else.
func (rs List) readAround(disk Disk, path string) []helper.Mount {
	if rs.At(path) == Hidden {
		return nil
	}
	if !slices.ContainsFunc(rs, func(r Rule) bool {
		return r.Effect == Hide && Within(path, r.Path) && rs.At(r.Path) == Hidden && disk.Exists(r.Path)
	}) {
		return []helper.Mount{{Kind: helper.Read, Path: path}}
	}
	mounts := []helper.Mount{{Kind: helper.List, Path: path}}
	for _, name := range disk.Entries(path) {
		mounts = append(mounts, rs.readAround(disk, filepath.Join(path, name))...)
	}
	return mounts
}

// IgnoreCovers gives patterns that keep git from adding the empty files that cover hidden ones.
// workTree gives the top of the repository that holds a path, or "".
func IgnoreCovers(c *helper.Confinement, root string, workTree func(path string) string) string {
	literal := strings.NewReplacer(`\`, `\\`, "*", `\*`, "?", `\?`, "[", `\[`, " ", `\ `, "\n", "?")
	var patterns strings.Builder
	for _, m := range c.Mounts {
		if m.Kind == helper.Empty && Within(root, m.Path) {
			patterns.WriteString(literal.Replace(m.Path[len(cmp.Or(workTree(m.Path), root)):]) + "\n")
		}
	}
	return patterns.String()
}
