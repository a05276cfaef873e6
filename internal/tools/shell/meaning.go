package shell

import (
	"cmp"
	"path/filepath"
	"strings"

	"github.com/toolsidecar/toolsidecar/internal/guard/sandbox"
	"github.com/toolsidecar/toolsidecar/internal/tool"
)

// meaning gives the policy the plain spellings of a command's permissions and folder.
func meaning(a execArgs, c sandbox.Command) tool.Meaning {
	spellings := []string{cmp.Or(strings.ToLower(a.Permissions), "use_default")}
	if c.Outside {
		spellings = []string{"require_escalated", "bypass_sandbox"}
	}
	dir := c.Dir
	if relative, err := filepath.Rel(c.Root, dir); err == nil && filepath.IsLocal(relative) {
		dir = relative
	}
	written := filepath.Clean(a.Workdir)
	m := tool.Meaning{Indirect: written != dir && written != c.Dir}
	for _, spelling := range spellings {
		reading := map[string]any{"sandbox_permissions": spelling}
		if a.Workdir != "" {
			reading["workdir"] = dir
		}
		m.Readings = append(m.Readings, reading)
	}
	m.Indirect = m.Indirect || strings.Contains(a.Workdir, "..")
	return m
}
