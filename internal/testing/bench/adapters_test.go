package bench

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	st "github.com/toolsidecar/toolsidecar/internal/testing/sidecartest"
)

func BenchmarkAdapters(b *testing.B) {
	state := st.ShortDir(b)
	startSidecar(b, state, "")
	for _, framework := range []string{"pydantic_ai", "langchain", "openai_agents", "google_adk"} {
		b.Run(framework, func(b *testing.B) {
			python := st.Program(b, "python")
			if framework == "google_adk" {
				python = filepath.Join(st.Root(), ".tools/adk/bin/python")
			}
			cmd := exec.CommandContext(b.Context(), python, "adapters.py", state, framework)
			cmd.Stderr, cmd.Env = os.Stderr, append(os.Environ(), "PYTHONPATH="+filepath.Join(st.Root(), "clients/python/src"))
			out, err := cmd.Output()
			st.Must(b, err)
			var alone, bare, usual float64
			_, err = fmt.Sscan(string(out), &alone, &bare, &usual)
			st.Must(b, err)
			report(b, map[string]float64{"alone-µs": alone, "adapter/alone": usual / alone, "no-sidecar-tools/alone": bare / alone})
		})
	}
}
