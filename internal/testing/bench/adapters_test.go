package bench

import (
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
			var alone, bare, usual float64
			runPython(b, python, []string{"adapters.py", state, framework}, &alone, &bare, &usual)
			report(b, map[string]float64{"alone-µs": alone, "adapter/alone": usual / alone, "no-sidecar-tools/alone": bare / alone})
		})
	}
}
