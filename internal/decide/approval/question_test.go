package approval_test

import (
	"testing"

	"github.com/toolsidecar/toolsidecar/internal/decide/approval"
	"github.com/toolsidecar/toolsidecar/internal/tool"
)

func TestWhichRulingWins(t *testing.T) {
	q := &approval.Question{Tool: "t", Definition: "v2", Behaviour: "b", Call: approval.Digests{Now: "c", Old: "old c"}, Digest: approval.Digests{Now: "d", Old: "old d"}}
	asked := func(id string, state tool.EscalationState, call, digest, behaviour string) []approval.Asked {
		return []approval.Asked{{Escalation: &tool.Escalation{ID: id, State: state}, Call: call, Digest: digest, Definition: "v1", Behaviour: behaviour}}
	}
	grant := func(id string, scope tool.Scope, patch string) *tool.Grant {
		return &tool.Grant{ID: id, Tool: "t", Definition: "v2", Digest: "d", Scope: scope, Patch: patch}
	}
	once, always, edit := grant("once", tool.Once, ""), grant("always", tool.Always, ""), grant("edit", tool.Once, "{}")
	for name, c := range map[string]struct {
		asked  []approval.Asked
		grants []*tool.Grant
		want   string
	}{
		"nothing":                            {nil, nil, ""},
		"a denial of a tool that changed":    {asked("denial", tool.Denied, "c", "x", "x"), []*tool.Grant{always}, "denial"},
		"a denial of an earlier release":     {asked("denial", tool.Denied, "", "old d", ""), nil, "denial"},
		"pending, with new wording":          {asked("pending", tool.Pending, "c", "d", "b"), nil, "pending"},
		"pending, of a tool that changed":    {asked("pending", tool.Pending, "c", "d", "x"), nil, ""},
		"a grant before what is pending":     {asked("pending", tool.Pending, "c", "d", "b"), []*tool.Grant{once}, "once"},
		"a standing grant before one for it": {nil, []*tool.Grant{once, always}, "always"},
		"an edit before both":                {nil, []*tool.Grant{always, edit, once}, "edit"},
	} {
		var got string
		if s := q.Standing(c.asked, c.grants); s.Grant != nil {
			got = s.Grant.ID
		} else if s.Escalation != nil {
			got = s.Escalation.ID
		}
		if got != c.want {
			t.Errorf("%s: %q wins, want %q", name, got, c.want)
		}
	}
}
