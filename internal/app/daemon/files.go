package daemon

import (
	"errors"

	"github.com/toolsidecar/toolsidecar/internal/decide/policy"
	"github.com/toolsidecar/toolsidecar/internal/tool"
	"github.com/toolsidecar/toolsidecar/internal/tools/files"
	"github.com/toolsidecar/toolsidecar/internal/tools/output"
)

// patchFile, in the state folder, describes the patch that is being applied.
const patchFile = "patch"

func (d *Daemon) addFileTools() error {
	tools, search := files.Tools(files.Options{
		Sandbox: d.Sandbox, History: d.History, PatchFile: d.Dir.Path(patchFile), Allows: d.allowsUnasked,
		SeenFile: d.Dir.Path("seen"), Digest: d.Store.Digest,
		Settings: func() tool.Settings { return d.chain.Settings().ForTools() },
	})
	return errors.Join(
		d.catalog.Register(tool.Source{Kind: tool.Builtin, ID: "files", Tools: tools, Sandboxed: true, Offer: d.Offered()}),
		d.catalog.Register(tool.Source{Kind: tool.Builtin, ID: "search_files", Tools: []tool.Tool{search}, Sandboxed: true, Offer: d.Offered(), GivesWay: true}),
		d.catalog.Register(output.Source(d.Store.Journal, d.config.Chain.ForTools())),
	)
}

// allowsUnasked reports whether the policy would let the call's session use a file tool that only reads on a path.
func (d *Daemon) allowsUnasked(call *tool.Call, name, path string) bool {
	return d.chain.Settings().Policy.Decide(policy.Input{
		Tool: name, Default: tool.Allow, Session: &call.Session, Meaning: tool.Meaning{Paths: []string{path}},
		Args: func() map[string]any { return files.ArgumentsFor(name, path) },
	}).Verdict == tool.Allow
}
