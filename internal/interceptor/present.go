package interceptor

import (
	"context"
	"encoding/json"
	"fmt"

	"github.com/toolsidecar/toolsidecar/internal/guard/secret"
	"github.com/toolsidecar/toolsidecar/internal/tool"
	"github.com/toolsidecar/toolsidecar/internal/tool/text"
	"github.com/toolsidecar/toolsidecar/internal/tools/output"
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
func (c *Chain) present(ctx context.Context, p *pass, next handler) *tool.Result {
	result := next(ctx, p)
	if p.answeredBy != nil {
		return result // It was presented when it was recorded.
	}
	return c.dress(p, result)
}

// clean redacts a text that is about to be cut or given to the caller.
func (p *pass) clean(s string) string {
	if p.Arguments == nil && p.children.Load() == 0 {
		return secret.Text(p.guessing(), s).Value()
	}
	return secret.Text(p.secrets, s).Value()
}

// guessing is the scope for arguments that no tool has read, and so named the credentials of.
func (p *pass) guessing() *secret.Scope {
	if p.guessed == nil {
		p.guessed = p.secrets.Guessing(text.Head(p.RawArguments, tool.MaxArgumentBytes))
	}
	return p.guessed
}

// identify says in the result which call it belongs to.
func (p *pass) identify(r *tool.Result) *tool.Result {
	r.ExecutionID, r.Parent, r.CallID = p.ExecutionID, p.Parent, tool.CallID(text.Valid(string(p.ID)))
	r.Requested = text.Clip(p.clean(p.Name), maxName)
	if p.Spec != nil {
		r.Tool = p.Spec.Name
	}
	r.Repairs = nil
	for i, repair := range p.repairs {
		if i == maxRepairs {
			r.Repairs = append(r.Repairs, tool.Repair{Kind: "more", Detail: fmt.Sprintf("%d more repairs are not listed", len(p.repairs)-i)})
			break
		}
		repair.Path, repair.Detail = text.Clip(p.clean(repair.Path), maxName), text.Clip(p.clean(repair.Detail), maxName)
		r.Repairs = append(r.Repairs, repair)
	}
	return r
}

func (c *Chain) dress(p *pass, r *tool.Result) *tool.Result {
	p.identify(r)
	r.Attempts, r.Duration = max(r.Attempts, 1), c.Now().Sub(p.start)
	r.Text = p.clean(p.withEditNote(r))
	if r.Error != nil {
		r.Error.Message, r.LastCategory = p.clean(r.Error.Message), r.Error.Category
	}
	if len(r.JSON) > 0 {
		if cleaned := text.Valid(p.secrets.RedactJSON(string(r.JSON))); cleaned != string(r.JSON) {
			r.JSON = json.RawMessage(cleaned)
			if !json.Valid(r.JSON) {
				r.JSON, _ = json.Marshal(cleaned) // A secret stood outside a string.
			}
		}
	}
	p.bound(r)
	if r.Error != nil {
		p.cleanError(r.Error)
	}
	for _, d := range p.dispatches {
		if d.Error != nil {
			p.cleanError(d.Error)
		}
	}
	return r
}

func (p *pass) cleanError(e *tool.Error) {
	e.Message, e.Code = text.Clip(p.clean(e.Message), maxMessage), text.Clip(p.clean(e.Code), maxName)
}

// bound sets the text, and leaves out what would make the result too large.
func (p *pass) bound(r *tool.Result) {
	limit := p.settings.Output.MaxTextBytes
	full := r.Explain()
	whole, room := full, maxPayload-min(len(full), limit)
	var notes string
	// A model must not be sent to a tool that it will be refused.
	readable := func(hint string) string {
		if p.Session.Sees(tool.ReadOutput) {
			return hint
		}
		return ""
	}
	if len(r.JSON) > room {
		whole = output.Join(full, r.JSON)
		notes = fmt.Sprintf("\n[The structured output has %d bytes, too many for a result%s.]", len(r.JSON), readable("; read_output has it"))
		r.JSON, r.JSONLeftOut = nil, true
	}
	room -= len(r.JSON)
	var kept []tool.Part
	for _, part := range r.Content {
		part.Type, part.MIMEType, part.Text, part.URI = p.clean(part.Type), p.clean(part.MIMEType), p.clean(part.Text), p.clean(part.URI)
		if redacted := p.secrets.Redact(string(part.Data)); redacted != string(part.Data) {
			part.Data = []byte(redacted)
		}
		if size := len(part.Type) + len(part.MIMEType) + len(part.Data) + len(part.Text) + len(part.URI); size <= room && len(kept) < maxParts {
			kept, room = append(kept, part), room-size
		}
	}
	if dropped := len(r.Content) - len(kept); dropped > 0 {
		notes += fmt.Sprintf("\n[%d of %d content parts were left out: a result holds %d parts and %d KiB.]", dropped, len(r.Content), maxParts, maxPayload>>10)
	}
	r.Content, r.Text = kept, full
	if len(full) <= limit && notes == "" {
		return
	}
	r.Truncated, p.wholeIsCut = true, len(whole) > maxWholeOutput
	p.whole = text.Fit(whole, maxWholeOutput, func(_, n int) string {
		return fmt.Sprintf("\n[%d bytes are lost here: at most %d MiB of an output are kept.]\n", n, maxWholeOutput>>20)
	})
	if len(full) > limit && len(whole) <= maxWholeOutput {
		hint := fmt.Sprintf(` Pick from it with read_output {"execution_id": %q, "query": JQ_EXPRESSION}.`, p.ExecutionID)
		note := fmt.Sprintf("\n[Truncated: this is only the shape of %d bytes of JSON.%s]", len(full), readable(hint))
		if shape, ok := output.Shape(full, limit-len(note)-len(notes)); ok {
			r.Text = shape + note + notes
			return
		}
	}
	r.Text = text.Fit(full, limit-len(notes), func(offset, n int) string {
		hint := fmt.Sprintf(` Read them with read_output {"execution_id": %q, "offset": %d}.`, p.ExecutionID, offset)
		return fmt.Sprintf("\n[Truncated: %d of %d bytes are left out here.%s]\n", n, len(full), readable(hint))
	}) + notes
}

// MaxTextBytes is the bound on a result's text that is in force.
func (c *Chain) MaxTextBytes() int { return c.settings.Load().Output.MaxTextBytes }
