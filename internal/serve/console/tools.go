package console

import (
	"errors"
	"slices"
	"strings"

	"github.com/toolsidecar/toolsidecar/internal/catalog"
	"github.com/toolsidecar/toolsidecar/internal/store/journal"
	"github.com/toolsidecar/toolsidecar/internal/tool"
	"github.com/toolsidecar/toolsidecar/internal/tool/text"
	"github.com/toolsidecar/toolsidecar/internal/tool/wire"
)

const (
	maxInvented = 20
	maxTools    = 2000
)

// An upstream is a source of tools, or a server that calls have gone to, or both.
type upstream struct {
	Name    string `json:"name"`
	State   string `json:"state"`
	Reason  string `json:"reason"`
	Tools   int    `json:"tools"`
	Circuit string `json:"circuit"`
}

func (c *Console) tools(r *request) (any, error) {
	tallies, tallyErr := c.o.Store.Journal.RecentTools(r.Context(), journal.RecentCalls)
	invented, inventedErr := c.o.Store.Journal.InventedNames(r.Context(), maxInvented)
	use := map[string]journal.Tally{}
	for _, t := range tallies {
		use[t.Name] = t
	}
	var (
		upstreams []*upstream
		byName    = map[string]*upstream{}
		hosts     = []string{""}
	)
	named := func(name string) *upstream {
		if byName[name] == nil {
			byName[name] = &upstream{Name: text.VisibleLine(name)}
			upstreams = append(upstreams, byName[name])
		}
		return byName[name]
	}
	sources, _ := c.o.Catalog.Sources()
	for _, s := range sources {
		name := s.Name()
		if s.Host != "" {
			name, hosts = name+":"+s.Host, append(hosts, s.Host)
		}
		if s.Kind == tool.Hosted && c.o.Operator.Hosts.Gone(s.Host) {
			s.State, s.Reason = tool.Down, "The program that offered these tools has gone."
		}
		u := named(name)
		if u.Tools += len(s.Tools); u.State == "" || s.State != tool.Up {
			u.State, u.Reason = s.State.String(), text.Clip(s.Reason, 2000)
		}
	}
	for _, u := range c.o.Chain.Breakers.Upstreams(c.o.Store.Now()) {
		named(u.Name).Circuit = u.Circuit
	}
	var specs []*tool.Spec
	listed := map[[2]string]bool{}
	for _, host := range hosts {
		for _, e := range c.o.Catalog.List(&tool.Session{ToolHost: host}) {
			if key := [2]string{e.Spec.Source, e.Spec.Name}; !listed[key] {
				listed[key], specs = true, append(specs, &e.Spec)
			}
		}
	}
	slices.SortStableFunc(specs, func(a, b *tool.Spec) int { return use[b.Name].Calls - use[a.Name].Calls })
	return object{
		"window": journal.RecentCalls, "upstreams": upstreams, "total": len(specs),
		"tools": wire.Each(specs[:min(len(specs), maxTools)], func(s *tool.Spec) object {
			t := use[s.Name]
			sentence, _, _ := strings.Cut(s.Description, ". ")
			return object{
				"name": text.VisibleLine(s.Name), "source": s.Source, "description": text.Clip(strings.TrimSuffix(sentence, "."), 160), "readOnly": s.ReadOnly,
				"calls": t.Calls, "failed": t.Failed, "refused": t.Refused,
			}
		}),
		"invented": wire.Each(invented, func(i *journal.Invented) object {
			v := object{"name": text.VisibleLine(i.Name), "calls": i.Calls, "suggestions": i.Suggestions}
			if at := slices.IndexFunc(i.Suggestions, func(name string) bool { return catalog.MeansTheSame(i.Name, name) }); at >= 0 {
				v["aliasOf"] = i.Suggestions[at]
			}
			return v
		}),
	}, errors.Join(tallyErr, inventedErr)
}
