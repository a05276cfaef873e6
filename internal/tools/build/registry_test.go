package build_test

import (
	"os/exec"
	"strings"
	"testing"

	"github.com/toolsidecar/toolsidecar/internal/guard/sandbox"
	"github.com/toolsidecar/toolsidecar/internal/tools/build"
)

// Nothing here reaches a registry: each toolchain only says where it would go.
func TestToolchainsNameTheirOwnRegistries(t *testing.T) {
	t.Parallel()
	index, files := build.PipDefaults()
	found := map[string][]string{"go": {sandbox.DefaultGoProxy()}, "python3": {index, files}, "cargo": {build.CargoDomain()}}
	for program, hosts := range found {
		_, err := exec.LookPath(program)
		for _, host := range hosts {
			if strings.Contains(host, ".") != (err == nil) {
				t.Errorf("%s gave %q", program, host)
			}
		}
	}
}
