package daemon

import (
	"github.com/toolsidecar/toolsidecar/internal/tool"
	"github.com/toolsidecar/toolsidecar/internal/tools/files"
	"github.com/toolsidecar/toolsidecar/internal/tools/output"
)

func (d *Daemon) addFileTools() error {
	tools := append(files.Tools(d.Sandbox), output.Tool(d.Store, d.config.Chain.Output.MaxTextBytes))
	return d.catalog.Register(tool.Source{Name: tool.Builtin, ID: "files", Tools: tools})
}
