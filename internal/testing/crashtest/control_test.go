package crashtest

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	st "github.com/toolsidecar/toolsidecar/internal/testing/sidecartest"
)

// withoutIntents returns the flag that builds a sidecar which records a key only with its result, as
// most frameworks do. It shows that the harness can see a repeated effect.
func withoutIntents(t *testing.T) string {
	original := filepath.Join(st.Root(), "internal", "store", "journal", "intent.go")
	source, err := os.ReadFile(original)
	st.Must(t, err)
	broken := string(source)
	for old, replacement := range map[string]string{
		"	in.enter()\n	crashpoint.Reach(crashpoint.BeforeIntent)\n": "	in.spend = spend\n	return nil\n",
		"	crashpoint.Reach(crashpoint.AfterResult)\n": `	_ = in.journal.db.Write(ctx, sqldb.Committed, func(tx *sqldb.Tx) error {
		if in.spend.Claims == nil {
			return nil
		}
		defer in.journal.claims.End(tx, in.id, claims.End{State: o.State, Wish: in.spend.Claims})
		return in.journal.claims.Take(tx, in.spend.Claims, "")
	})
`,
	} {
		st.Equal(t, "places for "+old, strings.Count(broken, old), 1)
		broken = strings.Replace(broken, old, replacement, 1)
	}
	// A fixed folder lets the go command find the binary up to date the next time.
	dir := filepath.Join(st.Root(), "bin", "test", "overlay")
	st.Must(t, os.MkdirAll(dir, 0o755))
	replaced, overlay := filepath.Join(dir, "intent.go.txt"), filepath.Join(dir, "overlay.json")
	st.Must(t, os.WriteFile(replaced, []byte(broken), 0o644))
	st.Must(t, os.WriteFile(overlay, fmt.Appendf(nil, `{"Replace": {%q: %q}}`, original, replaced), 0o644))
	return "-overlay=" + overlay
}
