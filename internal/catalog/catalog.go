// Package catalog knows which tools exist, and which of them a name means.
package catalog

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	pb "github.com/toolsidecar/toolsidecar/gen/toolsidecar/v1"
	"github.com/toolsidecar/toolsidecar/internal/decide/policy"
	"github.com/toolsidecar/toolsidecar/internal/parse/arguments"
	"github.com/toolsidecar/toolsidecar/internal/tool"
	"github.com/toolsidecar/toolsidecar/internal/tool/wire"
)

// An Entry is a registered tool with the operator's overrides applied. It never changes.
type Entry struct {
	Tool   tool.Tool
	Spec   tool.Spec
	Schema *arguments.Schema
	// Settings holds what the operator has said of the tool, over what the tool declares of the same.
	Settings Override
	disabled bool
	// implied marks search_tools and wait_call, which are in the scope of every session that has a use for them.
	implied bool
	offer   tool.Offer
	// warned says that the flaws of its schema have been logged.
	warned *atomic.Bool
	// server and own are the parts of a name such as mcp__SERVER__OWN. Any other name is all own.
	server, own string
}

// Catalog is safe for concurrent use. Readers see a snapshot and take no lock.
type Catalog struct {
	mu        sync.Mutex
	sources   map[sourceKey]*source
	overrides Overrides
	created   time.Time
	current   atomic.Pointer[snapshot]
}

type sourceKey struct {
	kind  tool.SourceKind
	id    string
	owner tool.Owner
}

type source struct {
	tool.Source
	// declared holds the tools as they describe themselves, and entries the same with overrides.
	declared, entries []*Entry
}

type snapshot struct {
	// namespaces holds the tools by host, the shared ones under "".
	namespaces map[string]*namespace
	// sources is sorted by name, and lacks the copies that have an owner.
	sources []tool.Source
	copies  map[tool.Owner][]tool.Source
	// stale is closed when a newer snapshot stands.
	stale chan struct{}
}

// New makes an empty catalog.
func New(overrides Overrides) *Catalog {
	c := &Catalog{sources: map[sourceKey]*source{}, overrides: overrides, created: time.Now()}
	c.current.Store(&snapshot{stale: make(chan struct{})})
	_ = c.Register(c.finderSource()) // No name is taken yet.
	_ = c.Register(tool.Source{Kind: tool.Builtin, ID: "wait", Host: waitNamespace, Tools: []tool.Tool{waitCall{}}})
	return c
}

// Register implements tool.Registrar.
func (c *Catalog) Register(s tool.Source) error {
	next := &source{Source: s}
	names := map[string]bool{}
	for _, t := range s.Tools {
		e := declare(t, &s)
		if names[e.Spec.Name] || e.Spec.Name == "" {
			return fmt.Errorf("the tool name %q is empty or stands twice", e.Spec.Name)
		}
		if e.Spec.EffectKey != "" {
			e.Settings.EffectKey = &policy.Expression{}
			if err := e.Settings.EffectKey.UnmarshalText([]byte(e.Spec.EffectKey)); err != nil {
				return fmt.Errorf("%w: the effect_key of %q: %w", tool.ErrBadSpec, e.Spec.Name, err)
			}
		}
		names[e.Spec.Name] = true
		next.declared = append(next.declared, e)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	key := sourceKey{s.Kind, s.ID, s.Owner}
	for otherKey, other := range c.sources {
		if otherKey == key || namespaceOf(&other.Source) != namespaceOf(&s) {
			continue
		}
		for _, e := range other.declared {
			if names[e.Spec.Name] {
				return fmt.Errorf("the tool name %q is taken by the source %s", e.Spec.Name, other.Name())
			}
		}
	}
	next.entries = c.overrides.apply(next.declared)
	changed := []string{namespaceOf(&s)}
	if old := c.sources[key]; old != nil {
		changed = append(changed, namespaceOf(&old.Source))
	}
	c.sources[key] = next
	c.publish(func(host string) bool { return slices.Contains(changed, host) })
	return nil
}

// Unregister implements tool.Registrar.
func (c *Catalog) Unregister(kind tool.SourceKind, id string) { c.UnregisterCopy(kind, id, "") }

// UnregisterCopy implements tool.Registrar.
func (c *Catalog) UnregisterCopy(kind tool.SourceKind, id string, owner tool.Owner) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if old := c.sources[sourceKey{kind, id, owner}]; old != nil {
		delete(c.sources, sourceKey{kind, id, owner})
		c.publish(func(host string) bool { return host == namespaceOf(&old.Source) })
	}
}

// SetOverrides replaces the operator's overrides.
func (c *Catalog) SetOverrides(overrides Overrides) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.overrides = overrides
	for _, s := range c.sources {
		s.entries = overrides.apply(s.declared)
	}
	c.publish(func(string) bool { return true })
}

func declare(t tool.Tool, from *tool.Source) *Entry {
	spec, source := t.Spec(), from.Name()
	if len(spec.Schema) == 0 {
		spec.Schema = []byte(`{"type":"object"}`)
	}
	spec.Source, spec.Kind, spec.Sandboxed = source, from.Kind, from.Sandboxed
	digest := func(description string, schema []byte) string {
		sum := sha256.Sum256(fmt.Appendf(nil, "%q %q %q %q %t %t%s",
			source, spec.Name, description, arguments.Canonical(string(schema)), spec.ReadOnly, spec.Idempotent, spec.Definition))
		return hex.EncodeToString(sum[:16])
	}
	if from.Kind == tool.Builtin {
		// A new release's wording must not cost the operator their grants.
		spec.Definition, spec.Behaviour = string(tool.Builtin), string(tool.Builtin)
		spec.Listed = abridge(spec.Schema, spec.Unlisted)
	} else {
		spec.Definition, spec.Behaviour = digest(spec.Description, spec.Schema), digest("", withoutWording(spec.Schema))
	}
	e := &Entry{Tool: t, Spec: spec, Schema: arguments.NewSchema(spec.Schema), disabled: spec.Disabled, offer: from.Offer, implied: isImplied(from.Host), warned: new(atomic.Bool)}
	if e.server, e.own = splitName(spec.Name); from.Prefix != "" && strings.HasPrefix(spec.Name, from.Prefix) {
		e.server, e.own = serverOf(from.Prefix), spec.Name[len(from.Prefix):]
	}
	return e
}

// publish makes a new snapshot. The namespaces of hosts that have not changed are kept, with their indexes.
func (c *Catalog) publish(changed func(host string) bool) {
	last := c.current.Load()
	next := &snapshot{namespaces: map[string]*namespace{}, copies: map[tool.Owner][]tool.Source{}, stale: make(chan struct{})}
	for _, s := range c.sources {
		if s.Owner != "" {
			next.copies[s.Owner] = append(next.copies[s.Owner], s.Source)
		} else if !isImplied(s.Host) {
			next.sources = append(next.sources, s.Source)
		}
		name := namespaceOf(&s.Source)
		if !changed(name) {
			next.namespaces[name] = last.namespaces[name]
			continue
		}
		if next.namespaces[name] == nil {
			next.namespaces[name] = newNamespace()
		}
		for _, e := range s.entries {
			next.namespaces[name].byName[e.Spec.Name] = e
		}
	}
	slices.SortFunc(next.sources, func(a, b tool.Source) int { return cmp.Or(cmp.Compare(a.Kind, b.Kind), cmp.Compare(a.ID, b.ID)) })
	close(c.current.Swap(next).stale)
}

// Sources lists the sources by name. The channel is closed at the next change to the catalog.
func (c *Catalog) Sources() ([]tool.Source, <-chan struct{}) {
	s := c.current.Load()
	return s.sources, s.stale
}

// HasHost reports whether tools are registered under a tool host's id.
func (c *Catalog) HasHost(id string) bool { return c.current.Load().namespaces[id] != nil }

// Reloaded tells the sources of new settings.
func (c *Catalog) Reloaded(settings tool.Settings) {
	for _, s := range c.current.Load().sources {
		if s.OnReload != nil {
			s.OnReload(settings)
		}
	}
}

// SessionEnded tells the sources that a session is closed.
func (c *Catalog) SessionEnded(id string) {
	for _, s := range c.current.Load().sources {
		if s.OnSessionEnd != nil {
			s.OnSessionEnd(id)
		}
	}
}

// AwaitStart is Ready for a list of tools. It waits only during the catalog's first seconds, so that a
// slow source hides no other's tools.
func (c *Catalog) AwaitStart(ctx context.Context) {
	ctx, cancel := context.WithDeadline(ctx, c.created.Add(5*time.Second))
	defer cancel()
	_ = c.Ready(ctx)
}

// Ready waits until no source is starting.
func (c *Catalog) Ready(ctx context.Context) error {
	return c.waitFor(ctx, func(s *snapshot) []tool.Source { return s.sources })
}

// waitFor waits until none of the sources that pick gives is starting.
func (c *Catalog) waitFor(ctx context.Context, pick func(*snapshot) []tool.Source) error {
	for {
		s := c.current.Load()
		if !slices.ContainsFunc(pick(s), func(s tool.Source) bool { return s.State == tool.Starting }) {
			return nil
		}
		select {
		case <-s.stale:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

// List returns the tools in the session's scope, by name.
func (c *Catalog) List(session *tool.Session) []*Entry {
	all := map[string]*Entry{}
	v := c.current.Load().view(session)
	for _, ns := range slices.Backward(v.namespaces) {
		maps.Copy(all, ns.byName)
	}
	maps.DeleteFunc(all, func(_ string, e *Entry) bool { return !v.offers(e) })
	return slices.SortedFunc(maps.Values(all), byName)
}

func (e *Entry) inScope(session *tool.Session) bool {
	if e.implied {
		return !e.disabled && !tool.MatchAny(session.Disabled, e.Spec.Name)
	}
	// A pattern that was written before the tool existed must not open what it closed.
	if like := e.Spec.Like; like != "" && !session.Sees(like) && (tool.MatchAny(session.Disabled, like) || !slices.Contains(slices.Concat(session.Allowed...), e.Spec.Name)) {
		return false
	}
	return !e.disabled && session.Sees(e.Spec.Name) && e.offer.Covers(session, e.Spec.Name)
}

func byName(a, b *Entry) int { return cmp.Compare(a.Spec.Name, b.Spec.Name) }

// EntryOf returns the tool of a recorded call, or nil if that is not there now.
func (c *Catalog) EntryOf(ctx context.Context, call *pb.Call) *Entry {
	entry, _, _ := c.Resolve(ctx, &tool.Request{Name: call.GetResult().GetTool(), Session: wire.SessionOf(call)}, false)
	return entry
}

// SomeReads names read-only tools in the session's scope, for a model to read.
func (c *Catalog) SomeReads(session *tool.Session) string {
	const most = 20
	var names []string
	for _, e := range c.List(session) {
		if e.Spec.ReadOnly {
			names = append(names, e.Spec.Name)
		}
	}
	if len(names) > most {
		names = append(names[:most], "and more")
	}
	return cmp.Or(strings.Join(names, ", "), "none is in scope")
}
