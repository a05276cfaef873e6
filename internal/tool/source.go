package tool

import "errors"

// ErrBadSpec is in the error of a Register whose tool describes itself wrongly.
var ErrBadSpec = errors.New("a tool cannot be used")

// A Registrar is where tools are offered.
type Registrar interface {
	// Register replaces, in one step, all that was registered under the same Kind and ID. If one of
	// the tools has a name that another source has taken, it changes nothing and says so.
	Register(Source) error
	// Unregister removes a source and its tools.
	Unregister(kind SourceKind, id string)
	// UnregisterCopy is Unregister for a source with an Owner.
	UnregisterCopy(kind SourceKind, id string, owner Owner)
}

// SourceKind says where a source's tools come from.
type SourceKind string

// The kinds of source.
const (
	Builtin SourceKind = "builtin"
	MCP     SourceKind = "mcp"
	API     SourceKind = "api"
	Hosted  SourceKind = "hosted"
	WASM    SourceKind = "wasm"
	// Embedded tools are given by a program that links the daemon, such as a test.
	Embedded SourceKind = "embedded"
)

// A Source is a group of tools that come and go together.
type Source struct {
	Kind SourceKind
	// ID tells apart sources of one Kind. That of an MCP server is its name in the config.
	ID string
	// Host, if set, shows the tools only to sessions with this ToolHost. There they shadow shared
	// tools of the same name.
	Host string
	// GivesWay lets any other source have a tool of the same name, which then stands in this one's place. A
	// built-in tool that is younger than its users' configs needs it.
	GivesWay bool
	// Owner, if set, makes this a copy of a shared source, which stands in its place for that owner's sessions.
	Owner Owner
	// Prefix starts the name of each tool that the source has or may come to have. While the source
	// is not Up, a call to an unknown name with this prefix is not taken for an invented one.
	Prefix string
	State  SourceState
	// Reason says why the source is Down, or what one that is Up leaves out.
	Reason string
	Tools  []Tool
	// Instructions is what the source says to a model of how to use its tools.
	Instructions string
	// Sandboxed says that a call which leaves no guard changes only what the sandbox lets it, where
	// the model can look for itself.
	Sandboxed bool

	Offer Offer

	// Locked, if set, is the refusal of a name with Prefix that is not listed: a credential is missing or bad.
	Locked string

	// OnCredentials, if set, is called before a session with credentials lists or calls tools. The source
	// may register a copy for its Owner. It must not wait.
	OnCredentials func(*Session)
	// OnReload, if set, is called when the config has been reloaded.
	OnReload func(Settings)
	// OnSessionEnd, if set, ends what the source keeps for a session that is closed.
	OnSessionEnd func(sessionID string)
}

// An Offer says which sessions have a source's tools in scope, and why the others do not.
type Offer struct {
	To  Audience
	Why string
}

// An Audience is some of the sessions.
type Audience int

// The audiences. WhoNames is the sessions whose own patterns name a tool, by more than a wildcard.
const (
	Everybody Audience = iota
	WhoNames
	Nobody
)

// Covers reports whether the session is offered the tool.
func (o Offer) Covers(session *Session, name string) bool {
	return o.To == Everybody || o.To == WhoNames && session.Names(name)
}

// IsService reports whether the source is another program, which the config names.
func (s *Source) IsService() bool { return s.Kind == MCP || s.Kind == API }

// Name is the source as callers are shown it: "builtin", "hosted", "wasm", "mcp:SERVER" or "api:NAME".
func (s *Source) Name() string {
	if s.IsService() {
		return string(s.Kind) + ":" + s.ID
	}
	return string(s.Kind)
}

// Settings are the reloadable settings that concern tools of every kind.
type Settings struct {
	// MaxTextBytes is the longest text that the chain gives a model uncut.
	MaxTextBytes int
}

// SourceState says whether a source can list and run its tools.
type SourceState int

// The states of a source. A call that may be meant for a Starting source waits for it.
const (
	Up SourceState = iota
	Starting
	Down
)

func (s SourceState) String() string { return [...]string{"up", "starting", "down"}[s] }
