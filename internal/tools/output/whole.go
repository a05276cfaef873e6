package output

import (
	"cmp"
	"context"
	"encoding/json"
	"strings"

	"github.com/toolsidecar/toolsidecar/internal/store/journal"
	"github.com/toolsidecar/toolsidecar/internal/tool"
)

// divider stands between a text and the structured output that was too large for its result.
const divider = "\n[The structured output follows.]\n"

// Join gives what is kept of a call whose structured output is too large for its result.
func Join(words string, structured json.RawMessage) string {
	if words == string(structured) {
		return words
	}
	return words + divider + string(structured)
}

// Whole is a call's output before it was cut.
type Whole struct {
	Text, JSON string
	// kept is what the offsets in a truncated result count in.
	kept      string
	principal string
}

// Load reads the output of a call of the session.
func Load(ctx context.Context, j *journal.Journal, session string, id tool.ExecutionID) (Whole, error) {
	kept, err := j.Output(ctx, session, id)
	if err != nil {
		return Whole{}, err
	}
	call, err := j.Call(ctx, id)
	if err != nil {
		return Whole{}, err
	}
	whole := Whole{Text: kept, JSON: call.GetResult().GetOutputJson(), kept: kept, principal: call.GetPrincipal()}
	if !call.GetResult().GetOutputLeftOut() {
		return whole, nil
	}
	structured := kept
	if i := strings.LastIndex(kept, divider); i >= 0 {
		whole.Text, structured = kept[:i], kept[i+len(divider):]
	}
	if json.Valid([]byte(structured)) { // It is not if it was too large even to be kept.
		whole.JSON = structured
	}
	return whole, nil
}

// maxFrameBytes bounds the words before, and those after, a text's JSON.
const maxFrameBytes = 400

// splitJSON finds the object or array that a text consists of, but for a few words in lines of their own.
func splitJSON(words string) (before, document, after string, ok bool) {
	start := 0
	for line := range strings.Lines(words) {
		if start > maxFrameBytes {
			break
		}
		if trimmed := strings.TrimSpace(line); strings.HasPrefix(trimmed, "{") || strings.HasPrefix(trimmed, "[") {
			decoder := json.NewDecoder(strings.NewReader(words[start:]))
			if decoder.Decode(new(json.RawMessage)) == nil {
				end := start + int(decoder.InputOffset())
				before, document, after = words[:start], words[start:end], words[end:]
				return before, document, after, len(after) <= maxFrameBytes && !startsJSON(after)
			}
		}
		start += len(line)
	}
	return "", "", "", false
}

// startsJSON tells a further value, as in JSON Lines, from a note such as "[Exit code 0.]".
func startsJSON(words string) bool {
	return json.NewDecoder(strings.NewReader(words)).Decode(new(json.RawMessage)) == nil
}

// document is what a query reads: the JSON whose shape was shown, or else the structured output, or
// else the text, which may hold one value a line.
func (w Whole) document() string {
	if _, document, _, ok := splitJSON(w.Text); ok {
		return document
	}
	return cmp.Or(w.JSON, w.Text)
}
