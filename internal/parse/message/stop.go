package message

import (
	"fmt"
	"regexp"
	"strings"

	"github.com/toolsidecar/toolsidecar/internal/tool/text"
)

// Stop is why a provider stopped a model. An SDK completes arguments that were cut off to a valid object, so
// only this tells. The zero value is a message that gives no reason.
type Stop struct {
	Reason string
	extent extent
	// malformed says that the provider could not read a call.
	malformed bool
}

// An extent says how many of a message's calls a reason puts in doubt.
type extent int

const (
	noCall extent = iota
	// lastWords is a limit on tokens, which cuts only what the model was writing.
	lastWords
	lastCall
	everyCall
)

// anyOf allows a word several times, since LangChain joins the reasons of a stream's chunks.
func anyOf(words string) *regexp.Regexp {
	return regexp.MustCompile(`(?i)^(` + strings.Join(strings.Fields(words), "|") + `)+$`)
}

var (
	complete  = anyOf(`stop end_turn stop_sequence pause_turn tool_calls? tool_use function_call completed? eos eos_token`)
	overLimit = anyOf(`length model_length max_tokens max_output_tokens model_context_window_exceeded`)
	malformed = regexp.MustCompile(`(?i)malformed_(function_call|tool_use)|unexpected_tool_call`)
	withdrawn = regexp.MustCompile(`(?i)refusal|filter|guardrail|safety|recitation|blocklist|prohibited|spii|armor|language|toxic|sensitive`)
)

// StopOf reads reasons that are parted by spaces. One that is not known to mean "complete" cuts a call off.
func StopOf(reasons string) (worst Stop) {
	for reason := range strings.FieldsSeq(reasons) {
		s := Stop{Reason: reason, extent: lastCall}
		switch {
		case complete.MatchString(reason):
			s.extent = noCall
		case overLimit.MatchString(reason):
			s.extent = lastWords
		case withdrawn.MatchString(reason):
			s.extent = everyCall
		}
		if s.extent > worst.extent {
			worst = s
		}
	}
	worst.malformed = malformed.MatchString(reasons)
	return worst
}

// Cuts reports whether a call must not run. last says that it is its message's last call, and followed that the
// model went on to write something else.
func (s Stop) Cuts(last, followed bool) bool {
	return s.extent == everyCall || last && (s.extent == lastCall || s.extent == lastWords && !followed)
}

// Note names the reason, as a line to add to the refusal of a call that was cut off.
func (s Stop) Note() string {
	if s.Reason == "" {
		return ""
	}
	return fmt.Sprintf("\nThe provider's stop reason was %q.", text.Clip(s.Reason, 64))
}

// unfinished stands for the reason of a stream that has not ended.
const unfinished = "unfinished_stream"

// reasonsOf gives what a response, a choice, a message or an item says of its end, under the keys.
func reasonsOf(o object, keys ...string) string {
	var reasons []string
	for _, key := range keys {
		reasons = append(reasons, o.str(key))
	}
	for _, part := range append(objectsOf(o.get("content")), o) {
		if part.str("refusal") != "" {
			reasons = append(reasons, "refusal")
		}
	}
	return strings.Join(reasons, " ") + " "
}
