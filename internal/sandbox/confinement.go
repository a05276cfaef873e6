package sandbox

import (
	"cmp"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/toolsidecar/toolsidecar/internal/sandbox/helper"
)

// confinement turns sorted rules into what a helper applies, and says where the command will find
// the temp folder.
func (rs rules) confinement(tier Tier, temp string, links []helper.Link) (_ *helper.Confinement, tempPath string) {
	c := &helper.Confinement{Isolated: tier == Full}
	tempPath = temp
	if c.Isolated && rs.at("/tmp") < ReadOnly {
		tempPath = "/tmp"
	}
	for _, r := range rs {
		was, is := rs.above(r.path), rs.at(r.path)
		known := slices.ContainsFunc(c.Mounts, func(m helper.Mount) bool { return m.Path == r.path })
		switch {
		case c.Isolated && is < Writable && r.effect <= protect && len(r.via) > 0 && exists(r.path):
			for _, link := range r.via {
				c.Pins = append(c.Pins, rs.renamable(link)...)
			}
		case !c.Isolated && is < was:
			continue // Landlock takes nothing away inside a folder that it has opened.
		}
		switch {
		case known || was == is || was < ReadOnly && is < ReadOnly || r.effect != toolchain && !exists(r.path):
		case is == Writable:
			c.Mounts = append(c.Mounts, helper.Mount{Kind: helper.Write, Path: r.path})
		case !c.Isolated:
			c.Mounts = append(c.Mounts, rs.readAround(r.path)...)
		case is == ReadOnly:
			c.Mounts = append(c.Mounts, helper.Mount{Kind: helper.Read, Path: r.path})
		default:
			c.Mounts = append(c.Mounts, helper.Mount{Kind: helper.Empty, Path: r.path})
		}
		if c.Isolated && is < was && exists(r.path) {
			c.Pins = append(c.Pins, rs.renamable(filepath.Dir(r.path))...)
		}
	}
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
		c.Links = slices.DeleteFunc(slices.Clone(links), func(l helper.Link) bool { return rs.above(l.Path) >= ReadOnly })
	}
	return c, tempPath
}

// splitBase picks the mounts that may be made before the command is known: the devices and the
// toolchains, unless they lie in another mount. Whatever protects a path waits for the dispatch,
// since a file that is saved by rename loses its mount.
func (rs rules) splitBase(mounts []helper.Mount) (base, rest []helper.Mount) {
	for _, m := range mounts {
		fixed := m.Kind == helper.Devices || m.Kind == helper.Read && m.Path != "/" && rs.above(m.Path) == Outside &&
			slices.ContainsFunc(rs, func(r rule) bool { return r.path == m.Path && r.effect == toolchain })
		if fixed && !slices.ContainsFunc(rest, func(outer helper.Mount) bool { return Within(outer.Path, m.Path) }) {
			base = append(base, m)
		} else {
			rest = append(rest, m)
		}
	}
	return base, rest
}

// renamable lists the path and the folders above it, as far as a command could rename them.
func (rs rules) renamable(path string) (paths []string) {
	for ; path != "/"; path = filepath.Dir(path) {
		if rs.above(path) == Writable {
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
func (rs rules) readAround(path string) []helper.Mount {
	if rs.at(path) == Hidden {
		return nil
	}
	if !slices.ContainsFunc(rs, func(r rule) bool {
		return r.effect == hide && Within(path, r.path) && rs.at(r.path) == Hidden && exists(r.path)
	}) {
		return []helper.Mount{{Kind: helper.Read, Path: path}}
	}
	mounts := []helper.Mount{{Kind: helper.List, Path: path}}
	entries, _ := os.ReadDir(path) // What cannot be listed stays closed.
	for _, entry := range entries {
		if entry.Type()&os.ModeSymlink == 0 {
			mounts = append(mounts, rs.readAround(filepath.Join(path, entry.Name()))...)
		}
	}
	return mounts
}

// ignoreCovers gives patterns that keep git from adding the empty files that cover hidden ones.
func ignoreCovers(c *helper.Confinement, root string) string {
	literal := strings.NewReplacer(`\`, `\\`, "*", `\*`, "?", `\?`, "[", `\[`, " ", `\ `, "\n", "?")
	var patterns strings.Builder
	for _, m := range c.Mounts {
		if m.Kind == helper.Empty && Within(root, m.Path) {
			patterns.WriteString(literal.Replace(m.Path[len(cmp.Or(workTree(m.Path), root)):]) + "\n")
		}
	}
	return patterns.String()
}
