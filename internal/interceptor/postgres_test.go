package interceptor_test

import (
	"os"
	"os/exec"
	"strings"
	"testing"

	st "github.com/toolsidecar/toolsidecar/internal/testing/sidecartest"
)

// The tests of this package are the contract of a store. The size cap is SQLite's alone.
func TestSameSuitePassesOnPostgreSQL(t *testing.T) {
	t.Parallel()
	cmd := exec.CommandContext(t.Context(), os.Args[0], "-test.v", "-test.parallel=4", "-test.skip=OnPostgreSQL|SizeCap")
	cmd.Env = append(os.Environ(), st.PostgresVariable+"="+st.Database(t))
	out, err := cmd.CombinedOutput()
	if err != nil || !strings.Contains(string(out), "--- PASS: TestRepeatedKeyRunsToolOnce") {
		t.Fatalf("%v\n%s", err, out)
	}
}
