// Package tool is the vocabulary that every other package shares: what a tool is, what a call is,
// and how a call can end.
package tool

import (
	"context"
	"encoding/json"
	"fmt"
	"strings"
	"time"
)

// Version is the release of the sidecar.
const Version = "0.3.0"

// A Tool is something that a model can call.
type Tool interface {
	// Spec describes the tool. The catalog reads it once, when the tool is registered.
	Spec() Spec
	// Run makes one attempt, with arguments that fit the schema. It never retries, and it returns
	// soon after ctx ends. An error that does not say whether the tool acted counts as a lost
	// answer. Output that comes with an error is kept.
	Run(ctx context.Context, call *Call) (Output, error)
}

// An Inspector is a Tool whose calls differ in what they need.
type Inspector interface {
	// Inspect runs before the gate, also for CheckTool, and so must change nothing but
	// call.Secrets. An error refuses the call before anybody is asked to approve it.
	Inspect(call *Call) (Traits, error)
}

// Spec is what holds for every call of a tool.
type Spec struct {
	Name string
	// Unmapped is the source's own name for the tool, where that could not be listed. A call that might
	// mean it must not be taken for a sibling's.
	Unmapped    string
	Description string
	// Schema is the JSON Schema of the arguments.
	Schema     json.RawMessage
	ReadOnly   bool
	Idempotent bool
	// Destructive and OpenWorld are an MCP server's hints, where it gave them. They are only passed on.
	Destructive, OpenWorld *bool
	// Disabled leaves the tool out as the operator's override does, so that its name is not taken for a sibling's.
	Disabled bool
	// Default is the verdict where the policy gives none. That of a read-only tool is always Allow.
	Default Verdict
	// Timeout bounds each attempt unless the operator or the request says otherwise.
	// Zero means DefaultTimeout.
	Timeout time.Duration
	// MaxTimeout is a timeout that the operator set, which a request may only shorten.
	MaxTimeout time.Duration
	// DefaultRetry holds the retry settings that apply where nobody set others.
	DefaultRetry Retry
	// Cosmetic lists top-level arguments that are no part of a call's identity.
	Cosmetic []string
	// EffectKey is a CEL expression that says which calls are one effect, where the tool declares one.
	EffectKey string
	// Deduplicates, if set, says that the service behind the tool acts once for each effect id, and remembers
	// one for this long.
	Deduplicates time.Duration
	// Destinations are the dotted paths of the arguments that say where a call sends something.
	Destinations []string
	// Relays says that the output is only what the session has had or may list: an earlier call's, or definitions.
	Relays bool
	// Script says that the tool does nothing but make other calls, through Call.Script. Those are gated and held, so
	// policy.default does not apply to it, and it keeps its key only once it has finished.
	Script bool
	// Unlisted holds the dotted paths of a built-in's rare arguments, which are accepted and not listed.
	Unlisted []string
	// Like names an older built-in whose work this one can do. It is in scope only where that one is not closed.
	Like string
	// Upstream names the circuit breaker that guards the tool. Empty means none.
	Upstream string

	// The catalog fills in the rest.

	// Source and Kind are the Name and the Kind of the Source that registered the tool.
	Source string
	Kind   SourceKind
	// Listed, if set, is the shorter form of Schema that a model is shown.
	Listed json.RawMessage
	// Sandboxed is that of the Source.
	Sandboxed bool
	// Definition is a digest of what the tool declared. A grant holds only while it is unchanged.
	// What a tool itself puts here, such as a digest of its code, becomes a part of it.
	Definition string
	// Behaviour is Definition without the wording. A grant for one run holds while that is unchanged.
	Behaviour string
	// Retry and Repeats are the operator's overrides for this tool.
	Retry   Retry
	Repeats *Limit
}

// DefaultTimeout bounds an attempt for which nobody set a timeout.
const DefaultTimeout = 2 * time.Minute

// Traits is what holds for one call, beyond its tool's Spec.
type Traits struct {
	// ReadOnly and Idempotent add to the Spec's, as for an HTTP GET.
	ReadOnly   bool
	Idempotent bool
	// LeavesGuard says which guard the call asks to leave. If it is set, the call reaches Run only
	// with an operator's grant that covers leaving a guard, whatever the policy allows.
	LeavesGuard string
	// Ask is a reason to need approval whatever the policy allows, though no guard is left.
	Ask string
	// Bind joins the arguments in a grant's identity: a grant does not outlast a change in it.
	Bind string
	// Shell is set for a call that runs a command line.
	Shell *Shell
	// Meaning tells the policy what the arguments come to, however they are spelled.
	Meaning Meaning
	// Poll marks a call that only waits for running work, and so is no loop however often it comes.
	Poll bool
	// Retry holds retry settings from the call's own arguments, which beat all others.
	Retry Retry
	// Target tells apart the things that one tool does, such as a host and a path. A write holds
	// others only at the same target.
	Target string
	// Awaits, if set, makes the call's result that of an earlier call, for which it waits as long as Timeout.
	Awaits ExecutionID
	// Deduplicates, Timeout and Upstream replace the Spec's.
	Deduplicates time.Duration
	Timeout      time.Duration
	Upstream     string
}

// Meaning is what a call's arguments come to.
type Meaning struct {
	// Paths holds each file that a file tool will touch, with links resolved: relative to the call's
	// root, or absolute if it lies outside. It is nil for any other tool.
	Paths []string
	// Readings are other ways to write the same call. Each replaces some top-level arguments.
	// A deny or ask rule matches if it holds for the call as written or for any reading.
	Readings []map[string]any
	// Indirect says that the call is not what it looks like, as with "docs/../prod". An allow rule
	// must then hold for each reading too.
	Indirect bool
}

// Shell is the command line of a call, for policy rules and grants on commands.
type Shell struct {
	Line string
	// Opaque means that Line cannot be read as a POSIX or Bash command line, as with input to a
	// running process or a line for another interpreter.
	Opaque bool
	// POSIX means that the shell may be one without Bash's extensions.
	POSIX bool
	// Unconfined means that the command runs outside any sandbox.
	Unconfined bool
}

// Output is what a tool gives back. The chain redacts it, bounds it and mends invalid UTF-8.
type Output struct {
	// Text is for the model. If it is empty the model is shown JSON.
	Text    string
	JSON    json.RawMessage
	Content []Part
	// Gist, if set, stands for the output when the chain looks for a loop. A tool sets it where Text
	// or JSON hold clock readings that differ between calls with the same outcome.
	Gist string
	// Changed holds the paths in the workspace that the call changed, for its record.
	Changed []string
}

// A Part is output that is not plain text.
type Part struct {
	// Type is "image", "audio", "resource" or "resource_link".
	Type     string
	MIMEType string
	Data     []byte
	Text     string
	URI      string
}

// Verdict is a decision about a call. The zero value refuses, and lower is stricter.
type Verdict int

// The verdicts, strictest first.
const (
	Deny Verdict = iota
	Ask
	Allow
)

var verdicts = [...]string{Deny: "deny", Ask: "ask", Allow: "allow"}

func (v Verdict) String() string { return verdicts[v] }

// UnmarshalText reads "allow", "ask" or "deny".
func (v *Verdict) UnmarshalText(text []byte) error {
	for i, name := range verdicts {
		if strings.EqualFold(name, string(text)) {
			*v = Verdict(i)
			return nil
		}
	}
	return fmt.Errorf("want allow, ask or deny, not %q", text)
}

// Func makes a Tool of a function whose arguments decode into A.
func Func[A any](spec Spec, run func(ctx context.Context, call *Call, args A) (Output, error)) Tool {
	return funcTool[A]{spec, run}
}

type funcTool[A any] struct {
	spec Spec
	run  func(context.Context, *Call, A) (Output, error)
}

func (f funcTool[A]) Spec() Spec { return f.spec }

func (f funcTool[A]) Run(ctx context.Context, call *Call) (Output, error) {
	var args A
	if err := call.Decode(&args); err != nil {
		return Output{}, err
	}
	return f.run(ctx, call, args)
}
