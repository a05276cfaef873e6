package output

import (
	"encoding/json"
	"fmt"

	"google.golang.org/protobuf/proto"

	"github.com/toolsidecar/toolsidecar/internal/guard/secret"
	"github.com/toolsidecar/toolsidecar/internal/tool"
	"github.com/toolsidecar/toolsidecar/internal/tool/text"
	"github.com/toolsidecar/toolsidecar/internal/tool/wire"
)

// These bounds keep a result under gRPC's default of 4 MiB.
const (
	// MaxName bounds a name, a code or a repair's words.
	MaxName = 512

	maxTextSetting = 1 << 20
	// maxPayload is shared by the text, the JSON, the content parts and the escalations.
	maxPayload     = 3584 << 10
	maxRepairs     = 100
	maxParts       = 100
	maxWholeOutput = 16 << 20
)

// Settings is the config's "output" block.
type Settings struct {
	// MaxTextBytes bounds the text that the model is given.
	MaxTextBytes int `yaml:"max_text_bytes"`
}

// Validate checks the range.
func (s Settings) Validate() error {
	if s.MaxTextBytes < 1024 || s.MaxTextBytes > maxTextSetting {
		return fmt.Errorf("max_text_bytes must be from 1024 to %d", maxTextSetting)
	}
	return nil
}

// A Presenter makes a call's result fit to be given to a model.
type Presenter struct {
	Settings
	Secrets *secret.Masker
	// Clean redacts a text.
	Clean func(string) string
	// CanRead says that the session has read_output. A model must not be sent to a tool that it will be refused.
	CanRead bool
}

// Kept is an output of which the result holds only a part.
type Kept struct {
	Text string
	// Cut says that it was too large even for this.
	Cut bool
}

// Present redacts the result, words its text and bounds it. It returns the whole, if anything was left out.
func (p Presenter) Present(r *tool.Result) Kept {
	r.Text = p.Clean(r.Text)
	if r.Error != nil {
		r.Error.Message, r.LastCategory = p.Clean(r.Error.Message), r.Error.Category
	}
	if len(r.JSON) > 0 {
		if cleaned := text.Valid(p.Secrets.RedactJSON(string(r.JSON))); cleaned != string(r.JSON) {
			r.JSON = json.RawMessage(cleaned)
			if !json.Valid(r.JSON) {
				r.JSON, _ = json.Marshal(cleaned) // A secret stood outside a string.
			}
		}
	}
	kept := p.bound(r)
	p.CleanError(r.Error)
	return kept
}

// CleanError redacts and bounds a failure, which may be nil.
func (p Presenter) CleanError(e *tool.Error) {
	if e != nil {
		e.Message, e.Code = text.Clip(p.Clean(e.Message), tool.MaxMessage), text.Clip(p.Clean(e.Code), MaxName)
	}
}

// Repairs gives a redacted and bounded copy of a call's repairs.
func Repairs(all []tool.Repair, clean func(string) string) (shown []tool.Repair) {
	for i, repair := range all {
		if i == maxRepairs {
			return append(shown, tool.Repair{Kind: "more", Detail: fmt.Sprintf("%d more repairs are not listed", len(all)-i)})
		}
		repair.Path, repair.Detail = text.Clip(clean(repair.Path), MaxName), text.Clip(clean(repair.Detail), MaxName)
		shown = append(shown, repair)
	}
	return shown
}

// bound sets the text, and leaves out what would make the result too large.
func (p Presenter) bound(r *tool.Result) (whole Kept) {
	limit := p.MaxTextBytes
	full := r.Explain()
	all, room := full, maxPayload-min(len(full), limit)
	var notes string
	readable := func(hint string) string {
		if p.CanRead {
			return hint
		}
		return ""
	}
	if len(r.JSON) > room {
		all = Join(full, r.JSON)
		notes = fmt.Sprintf("\n[The structured output has %d bytes, too many for a result%s.]", len(r.JSON), readable("; read_output has it"))
		r.JSON, r.JSONLeftOut = nil, true
	}
	room -= len(r.JSON)
	var kept []tool.Part
	parts, imageNotes := fitImages(r.Content)
	r.Content, notes = parts, notes+text.Clip(imageNotes, MaxName)
	for _, part := range r.Content {
		part.Type, part.MIMEType, part.Text, part.URI = p.Clean(part.Type), p.Clean(part.MIMEType), p.Clean(part.Text), p.Clean(part.URI)
		if redacted := p.Secrets.Redact(string(part.Data)); redacted != string(part.Data) {
			part.Data = []byte(redacted)
		}
		if size := len(part.Type) + len(part.MIMEType) + len(part.Data) + len(part.Text) + len(part.URI); size <= room && len(kept) < maxParts {
			kept, room = append(kept, part), room-size
		}
	}
	for i, e := range r.Escalations {
		if room -= proto.Size(wire.Escalation(e)); room < 0 {
			r.Escalations = r.Escalations[:i]
			break
		}
	}
	if dropped := len(r.Content) - len(kept); dropped > 0 {
		notes += fmt.Sprintf("\n[%d of %d content parts were left out: a result holds %d parts and %d KiB.]", dropped, len(r.Content), maxParts, maxPayload>>10)
	}
	r.Content, r.Text = kept, full
	if len(full) <= limit && notes == "" {
		return whole
	}
	r.Truncated, whole.Cut = true, len(all) > maxWholeOutput
	whole.Text = text.Fit(all, maxWholeOutput, func(_, n int) string {
		return fmt.Sprintf("\n[%d bytes are lost here: at most %d MiB of an output are kept.]\n", n, maxWholeOutput>>20)
	})
	if len(full) > limit && len(all) <= maxWholeOutput {
		hint := fmt.Sprintf(` Pick from it with read_output {"execution_id": %q, "query": JQ_EXPRESSION}.`, r.ExecutionID)
		note := fmt.Sprintf("\n[Truncated: this is only the shape of %d bytes of JSON.%s]", len(full), readable(hint))
		if shape, ok := Shape(full, limit-len(note)-len(notes)); ok {
			r.Text = shape + note + notes
			return whole
		}
	}
	r.Text = text.Fit(full, limit-len(notes), func(offset, n int) string {
		hint := fmt.Sprintf(` Read them with read_output {"execution_id": %q, "offset": %d}.`, r.ExecutionID, offset)
		return fmt.Sprintf("\n[Truncated: %d of %d bytes are left out here.%s]\n", n, len(full), readable(hint))
	}) + notes
	return whole
}
