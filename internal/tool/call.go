package tool

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"regexp"
	"time"
)

// The limits on a call's arguments.
const (
	MaxArgumentBytes = 8 << 20
	MaxArgumentDepth = 200
)

type (
	// ExecutionID is the sidecar's own name for a call.
	ExecutionID string
	// CallID is the model provider's name for a call. It is not unique.
	CallID string
)

// Key is an idempotency key, unique within a session. The zero Key is no key.
type Key struct {
	// Name is the key that the caller sent.
	Name string
	// Position is the place of a call in the batch or parent that was sent under Name, such as
	// "#2#0". It is kept apart so that no caller's key can collide with a derived one.
	Position string
}

// IsZero reports whether there is no key.
func (k Key) IsZero() bool { return k.Name == "" }

// String is the key as tools are told it.
func (k Key) String() string { return k.Name + k.Position }

// Child derives the key of the call at a position under k.
func (k Key) Child(position string) Key {
	if k.IsZero() {
		return k
	}
	return Key{k.Name, k.Position + "#" + position}
}

// Request is a call as it arrives.
type Request struct {
	// Name and RawArguments are the model's text, and untrusted.
	Name         string
	RawArguments string
	ID           CallID
	Key          Key
	// Message is the model message that the call stands in, where that is known.
	Message Message
	// Duplicate says that an earlier call of the same model message was the same as this one.
	Duplicate bool
	// CutOff says that the provider stopped the model before the call was complete.
	CutOff       bool
	Session      Session
	Retry        Retry
	Timeout      time.Duration
	ApprovalWait time.Duration
	// YieldAfter, if set, is when a call that has not ended is answered RUNNING.
	YieldAfter time.Duration
	// Root is the folder that tools may touch. Empty means the workspace.
	Root string
	// Budget, if set, is charged in place of the session's turn and session budgets.
	Budget *Budget
	// Scripted says that a script makes the call.
	Scripted bool
	// Progress, if set, receives events while the call runs. It must not block, and may be called
	// from several goroutines.
	Progress func(Event)
}

// Message names a model message, and a call's place in it.
type Message struct {
	ID string
	// Unique says that no other message has the id, in any session.
	Unique bool
	// Slot is the same when the call is sent again, and differs for a copy of it in the message.
	Slot string
}

var counter = regexp.MustCompile(`(^|[_.:#/ -])\d{1,6}$`)

// IsUnique reports whether a provider's id for a message or a call is more than a counter, such as "call_0".
func IsUnique(id string) bool { return len(id) >= 8 && !counter.MatchString(id) }

// Budget is a number of calls set aside for one piece of work, such as a build.
type Budget struct {
	Name  string
	Calls int
}

// MaxTimeouts is how many times its timeout an attempt can last by reporting progress.
const MaxTimeouts = 10

// An Event is news of a call that has not ended.
type Event struct {
	// Text is a message, or a piece of a command's output.
	Text string
	// Alive says that the tool is at work. The attempt's timeout then starts anew, up to MaxTimeouts of them in all.
	Alive bool
	// Escalation is set when the call starts to wait for approval.
	Escalation *Escalation
}

// Waiting is the event of a call that starts to wait for approval.
func Waiting(e *Escalation) Event {
	if e.Parent != "" {
		return Event{Text: "Waiting for the operator. To see and approve all that ask with " + e.ID + ": sidecar approvals", Escalation: e}
	}
	return Event{Text: "Waiting for the operator. To approve: sidecar approve " + e.ID, Escalation: e}
}

// Call is what a tool is told of a Request. Root and Progress are never empty in it. Tools read a
// Call and do not change it.
type Call struct {
	Request
	ExecutionID ExecutionID
	Parent      ExecutionID
	// EffectID is the same in each attempt and replay, and unique everywhere.
	EffectID string
	// NewEffect says that no earlier call went out under EffectID.
	NewEffect bool
	// Invoke runs a nested call through the whole chain.
	Invoke  func(context.Context, Child) *Result
	Secrets Secrets
	// Script is set if the Spec says Script.
	Script Script

	Spec *Spec
	// Arguments is a JSON object that fits the schema.
	Arguments json.RawMessage
	Traits    Traits
	// Grant is set if the call runs by the operator's approval.
	Grant *Grant
	// Previewed, if set, is the State of the Preview that the grant rests on. The tool does not act in another.
	Previewed string
	// Attempt counts tries from 1, and MaxAttempts is how many there may be.
	Attempt, MaxAttempts int
	// AttemptTimeout is how long the attempt may go without an answer or a sign of life.
	AttemptTimeout time.Duration
}

// Secrets is what is redacted wherever a call is stored, logged or shown. A tool adds the credentials
// that it finds in the arguments or fetches. It redacts only what it is about to cut, or to hand to
// code that is not trusted.
type Secrets interface {
	Add(values ...string)
	Redact(text string) string
	RedactJSON(text string) string
	// Stream is Redact for a text that arrives in pieces. It may be used after the call has ended.
	Stream() Redactor
	// StreamByLine is Stream that masks each line of a secret by itself, so that lines keep their numbers.
	StreamByLine() Redactor
}

// A Redactor redacts one text, wherever that is split. It is not safe for concurrent use.
type Redactor interface {
	// Next takes a piece and returns what can be shown. It holds back only what could start a secret.
	Next(piece string) string
	// Flush ends the text and returns what was held back.
	Flush() string
}

// A Script is the chain as a script's tool sees it. It is not safe for concurrent use.
type Script interface {
	// Began is when the script was first sent under its key.
	Began(context.Context) (time.Time, error)
	// Run makes calls that were started together, and gives each result in order. Once a result Halts, the rest are skipped.
	Run(ctx context.Context, calls []Child, each func(*Result))
	// Kept counts the writes that the same call is answered with until a script has finished.
	Kept() int
}

// Child is a nested call. It inherits its parent's session, scope and planning mode, never a grant.
type Child struct {
	Name         string
	RawArguments string
	ID           CallID
	// CutOff is as in Request.
	CutOff bool
	// Only, if not nil, narrows the parent's scope to these patterns.
	Only []string
	// Root and Budget replace the parent's, if set. They never come from a model.
	Root         string
	Budget       *Budget
	ApprovalWait time.Duration
	Progress     func(Event)
}

// MayWrite reports whether running the call could change anything.
func (c *Call) MayWrite() bool {
	return c.Spec == nil || !c.Spec.ReadOnly && !c.Traits.ReadOnly
}

// Decode reads the arguments into v. Numbers that go into an interface become json.Number.
func (c *Call) Decode(v any) error {
	dec := json.NewDecoder(bytes.NewReader(c.Arguments))
	dec.UseNumber()
	if err := dec.Decode(v); err != nil {
		return Invalid("the arguments cannot be used: %v", err)
	}
	return nil
}

// Repair is one change that made a faulty call valid.
type Repair struct {
	Kind string
	// Path is a JSON Pointer into the arguments.
	Path   string
	Detail string
}

// Dispatch is one try that reached the tool.
type Dispatch struct {
	Start    time.Time
	Duration time.Duration
	Error    *Error
}

// Confined reports whether the call changes only what the sandbox lets it, where the model can look for itself.
func (c *Call) Confined() bool { return c.Spec.Sandboxed && c.Traits.LeavesGuard == "" }

// SafeToRepeat reports whether a second run of a write does no more than the first, or the model can look first.
func (c *Call) SafeToRepeat() bool { return c.Spec.Idempotent || c.Traits.Idempotent || c.Confined() }

// Upstream names the circuit breaker that guards the call, or is empty.
func (c *Call) Upstream() string { return cmp.Or(c.Traits.Upstream, c.Spec.Upstream) }

// Deduplicates is how long the call's service remembers its effect id.
func (c *Call) Deduplicates() time.Duration {
	return cmp.Or(c.Traits.Deduplicates, c.Spec.Deduplicates)
}

// MayMeetItself reports whether the call's service deduplicates, and may have had its effect id before this attempt.
func (c *Call) MayMeetItself() bool {
	return c.Deduplicates() > 0 && (c.Attempt > 1 || !c.NewEffect)
}
