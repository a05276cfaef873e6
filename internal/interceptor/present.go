package interceptor

import (
	"context"
	"encoding/json"
	"fmt"
	"strings"

	"github.com/toolsidecar/toolsidecar/internal/secret"
	"github.com/toolsidecar/toolsidecar/internal/text"
	"github.com/toolsidecar/toolsidecar/internal/tool"
)

// These bounds keep a result under gRPC's default of 4 MiB.
const (
	maxTextSetting = 1 << 20
	// maxPayload is shared by the text, the JSON and the content parts.
	maxPayload     = 3584 << 10
	maxMessage     = 8 << 10
	maxName        = 512
	maxRepairs     = 100
	maxParts       = 100
	maxWholeOutput = 16 << 20
)

// OutputSettings is the config's "output" block.
type OutputSettings struct {
	// MaxTextBytes bounds the text that the model is given.
	MaxTextBytes int `yaml:"max_text_bytes"`
}

// Validate checks the range.
func (o OutputSettings) Validate() error {
	if o.MaxTextBytes < 1024 || o.MaxTextBytes > maxTextSetting {
		return fmt.Errorf("max_text_bytes must be from 1024 to %d", maxTextSetting)
	}
	return nil
}

// present redacts secrets, words the text for the model and bounds the output, in that order, so
// that no cut leaves half a secret.
func (c *Chain) present(ctx context.Context, call *tool.Call, next Handler) *tool.Result {
	return c.dress(call, next(ctx, call))
}

func (c *Chain) clean(call *tool.Call, s string) string {
	return text.Valid(c.Secrets.Redact(s, literals(call)...))
}

// literals lists the credentials in the call's own arguments. Its tool names them, once it has read
// them; for a call that never got so far they are guessed.
func literals(call *tool.Call) []string {
	if call.Arguments != nil {
		return call.Traits.Secrets
	}
	return guessedLiterals(call)
}

func guessedLiterals(call *tool.Call) []string {
	st := stateOf(call)
	if st.guessed == nil {
		st.guessed = append([]string{}, secret.Literals(text.Head(call.RawArguments, tool.MaxArgumentBytes))...)
	}
	return st.guessed
}

// identify says in the result which call it belongs to.
func (c *Chain) identify(call *tool.Call, r *tool.Result) *tool.Result {
	r.ExecutionID, r.Parent, r.CallID = call.ExecutionID, call.Parent, tool.CallID(text.Valid(string(call.ID)))
	r.Requested = text.Clip(c.clean(call, call.Name), maxName)
	if call.Spec != nil {
		r.Tool = call.Spec.Name
	}
	r.Repairs = nil
	for i, repair := range call.Repairs {
		if i == maxRepairs {
			r.Repairs = append(r.Repairs, tool.Repair{Kind: "more", Detail: fmt.Sprintf("%d more repairs are not listed", len(call.Repairs)-i)})
			break
		}
		repair.Path, repair.Detail = text.Clip(c.clean(call, repair.Path), maxName), text.Clip(c.clean(call, repair.Detail), maxName)
		r.Repairs = append(r.Repairs, repair)
	}
	return r
}

func (c *Chain) dress(call *tool.Call, r *tool.Result) *tool.Result {
	c.identify(call, r)
	r.Attempts, r.Duration = max(r.Attempts, 1), c.Now().Sub(call.Start)
	r.Text = c.clean(call, r.Text)
	if r.Error != nil {
		r.Error.Message, r.LastCategory = c.clean(call, r.Error.Message), r.Error.Category
	}
	if len(r.JSON) > 0 {
		if cleaned := text.Valid(c.Secrets.RedactJSON(string(r.JSON), call.Traits.Secrets...)); cleaned != string(r.JSON) {
			if r.JSON = json.RawMessage(cleaned); !json.Valid(r.JSON) {
				r.JSON, _ = json.Marshal(cleaned) // A secret stood outside a string.
			}
		}
	}
	c.bound(call, r)
	if r.Error != nil {
		c.cleanError(call, r.Error)
	}
	for _, d := range call.Dispatches {
		if d.Error != nil {
			c.cleanError(call, d.Error)
		}
	}
	return r
}

func (c *Chain) cleanError(call *tool.Call, e *tool.Error) {
	e.Message, e.Code = text.Clip(c.clean(call, e.Message), maxMessage), text.Clip(c.clean(call, e.Code), maxName)
}

// bound sets the text, and leaves out what would make the result too large.
func (c *Chain) bound(call *tool.Call, r *tool.Result) {
	st := stateOf(call)
	limit := st.settings.Output.MaxTextBytes
	full := r.Explain()
	whole, room := full, maxPayload-min(len(full), limit)
	var notes string
	// A model must not be sent to a tool that it will be refused.
	readable := func(hint string) string {
		if call.Session.Sees("read_output") {
			return hint
		}
		return ""
	}
	if len(r.JSON) > room {
		if !strings.Contains(full, string(r.JSON)) {
			whole += "\n" + string(r.JSON)
		}
		notes = fmt.Sprintf("\n[The structured output has %d bytes, too many for a result%s.]", len(r.JSON), readable("; read_output has it"))
		r.JSON = nil
	}
	room -= len(r.JSON)
	var kept []tool.Part
	for _, p := range r.Content {
		p.Type, p.MIMEType, p.Text, p.URI = text.Valid(p.Type), c.clean(call, p.MIMEType), c.clean(call, p.Text), c.clean(call, p.URI)
		if redacted := c.Secrets.Redact(string(p.Data), call.Traits.Secrets...); redacted != string(p.Data) {
			p.Data = []byte(redacted)
		}
		if size := len(p.Type) + len(p.MIMEType) + len(p.Data) + len(p.Text) + len(p.URI); size <= room && len(kept) < maxParts {
			kept, room = append(kept, p), room-size
		}
	}
	if dropped := len(r.Content) - len(kept); dropped > 0 {
		notes += fmt.Sprintf("\n[%d of %d content parts were left out: a result holds %d parts and %d KiB.]", dropped, len(r.Content), maxParts, maxPayload>>10)
	}
	r.Content, r.Text = kept, full
	if len(full) <= limit && notes == "" {
		return
	}
	r.Truncated = true
	st.whole = headAndTail(whole, maxWholeOutput, func(_, n int) string {
		return fmt.Sprintf("\n[%d bytes are lost here: at most %d MiB of an output are kept.]\n", n, maxWholeOutput>>20)
	})
	r.Text = headAndTail(full, limit-len(notes), func(offset, n int) string {
		hint := fmt.Sprintf(` Read them with read_output {"execution_id": %q, "offset": %d}.`, call.ExecutionID, offset)
		return fmt.Sprintf("\n[Truncated: %d of %d bytes are left out here.%s]\n", n, len(full), readable(hint))
	}) + notes
}

// headAndTail cuts the middle out of s, so that it fits in limit bytes with a marker in the gap.
func headAndTail(s string, limit int, marker func(offset, n int) string) string {
	if len(s) <= limit {
		return s
	}
	room := limit - len(marker(len(s), len(s)))
	head, tail := text.Head(s, room/2), text.Tail(s, room/2)
	return head + marker(len(head), len(s)-len(head)-len(tail)) + tail
}
