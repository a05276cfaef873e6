package daemon

import (
	"fmt"

	"github.com/toolsidecar/toolsidecar/internal/tools/files"
	"github.com/toolsidecar/toolsidecar/internal/tools/wasm"
)

// addWASMTools only finds the tools. loadWASMTools compiles them.
func (d *Daemon) addWASMTools() (err error) {
	d.WASM, err = wasm.New(wasm.Options{
		Settings: d.config.WASM, Dir: d.Dir.Path("tools"), CacheDir: d.Dir.Path("cache", "wasm"),
		Registrar: d.catalog, Guard: d.guard, Secrets: d.secrets, Now: d.options.Now, Log: d.log,
		ReadFile: func(root, path string, limit int64, granted func(string) bool) (string, error) {
			return files.ReadAll(d.Sandbox, root, path, limit, granted)
		},
	})
	if err != nil {
		return fmt.Errorf("the folder for WASM tools: %w", err)
	}
	d.handlers.WASM = d.WASM
	return nil
}

func (d *Daemon) loadWASMTools() error {
	d.workers.Go(func() { d.WASM.Start(d.life) })
	return nil
}
