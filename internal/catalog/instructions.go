package catalog

import (
	"slices"
	"strings"

	"github.com/toolsidecar/toolsidecar/internal/tool"
	"github.com/toolsidecar/toolsidecar/internal/tool/text"
)

// maxInstructions keeps the instructions of all sources within a page of ListTools.
const maxInstructions = 128 << 10

// Instructions joins what the sources say of their tools, each under its name. It leaves out a source
// of which the session is offered no tool.
func (c *Catalog) Instructions(session *tool.Session) string {
	v := c.current.Load().view(session)
	offered := func(t tool.Tool) bool { return v.offers(v.exact(session, t.Spec().Name)) }
	var sections []string
	for _, s := range v.sources {
		if s.Instructions != "" && slices.ContainsFunc(s.Tools, offered) {
			sections = append(sections, "## "+s.ID+" (the tools "+s.Prefix+"*)\n\n"+s.Instructions)
		}
	}
	return text.Clip(strings.Join(sections, "\n\n"), maxInstructions)
}
