package daemon

import (
	"errors"

	"github.com/toolsidecar/toolsidecar/internal/tool"
	"github.com/toolsidecar/toolsidecar/internal/tools/files"
	"github.com/toolsidecar/toolsidecar/internal/tools/output"
)

func (d *Daemon) addFileTools() error {
	return errors.Join(
		d.catalog.Register(tool.Source{Kind: tool.Builtin, ID: "files", Tools: files.Tools(d.Sandbox), Sandboxed: true}),
		d.catalog.Register(output.Source(d.Store.Journal, d.config.Chain.ForTools())),
	)
}
