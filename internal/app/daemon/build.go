package daemon

import (
	"github.com/toolsidecar/toolsidecar/internal/catalog"
	"github.com/toolsidecar/toolsidecar/internal/guard/sandbox"
	"github.com/toolsidecar/toolsidecar/internal/tool"
	"github.com/toolsidecar/toolsidecar/internal/tool/wire"
	"github.com/toolsidecar/toolsidecar/internal/tools/build"
)

func (d *Daemon) addBuilder() error {
	if name := d.config.Builder.Model.KeyEnv(); name != "" {
		d.secrets.AddEnv(name)
	}
	d.Builder = build.New(build.Options{
		Settings: d.config.Builder, Dir: d.Dir.Path("build-records"), Sandbox: d.Sandbox, WASM: d.WASM, Redact: d.secrets.Redact, Now: d.options.Now,
		Tools: func(session *tool.Session) []*tool.Spec {
			return wire.Each(d.catalog.List(session), func(e *catalog.Entry) *tool.Spec { return &e.Spec })
		},
		Sources: d.Sources, Secrets: d.secrets.Hosts, ParseCalls: d.catalog.ParseCalls,
	})
	d.handlers.Builder, d.operator.Erasers = d.Builder, append(d.operator.Erasers, d.Builder.Erase)
	return d.catalog.Register(tool.Source{Kind: tool.Builtin, ID: "build", Tools: []tool.Tool{d.Builder}, Sandboxed: d.config.Sandbox.Mode != sandbox.Off})
}
