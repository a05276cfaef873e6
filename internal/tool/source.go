package tool

// A Registrar is where tools are offered.
type Registrar interface {
	// Register replaces, in one step, all that was registered under the same Name and ID. If one of
	// the tools has a name that another source has taken, it changes nothing and says so.
	Register(Source) error
	// Unregister removes a source and its tools.
	Unregister(name, id string)
}

// Builtin is the Name of the sources of the tools that the sidecar brings.
const Builtin = "builtin"

// A Source is a group of tools that come and go together.
type Source struct {
	// Name is shown to callers: "builtin", "hosted", "wasm" or "mcp:SERVER".
	Name string
	// ID tells apart sources with the same Name.
	ID string
	// Host, if set, shows the tools only to sessions with this ToolHost. There they shadow shared
	// tools of the same name.
	Host string
	// Prefix starts the name of each tool that the source has or may come to have. While the source
	// is not Up, a call to an unknown name with this prefix is not taken for an invented one.
	Prefix string
	State  SourceState
	// Reason says why the source is Down.
	Reason string
	Tools  []Tool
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
