package flow

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"

	pb "github.com/toolsidecar/toolsidecar/gen/toolsidecar/v1"
	"github.com/toolsidecar/toolsidecar/internal/guard/secret"
	"github.com/toolsidecar/toolsidecar/internal/tool/text"
	"github.com/toolsidecar/toolsidecar/internal/tool/wire"
)

// maxNamedValues is how many values a reason names.
const maxNamedValues = 5

// Judge gives the reason to ask about a sink in an exposed session, or "" if all that it sends to is vouched for.
// It also gives the values that the reason names, which clean redacts there. consult is called only if there are
// doubts, and lets them hear what the session has been told.
func (s *Settings) Judge(ctx context.Context, call Call, arguments []byte, clean func(string) string, consult func(*Doubts)) (reason string, named []string) {
	stopped := func() bool { return ctx.Err() != nil }
	values, why := valuesOf(arguments, call.Destinations, stopped), s.AlwaysAsks(call)
	if stopped() {
		why = "the call ended before its values were checked"
	}
	if why == "" && len(values) > MaxValues {
		why = fmt.Sprintf("the call has more than %d destinations and links", MaxValues)
	}
	if why == "" {
		doubts := &Doubts{settings: s, stopped: stopped, values: s.Untrusted(values)}
		if doubts.Remain() {
			consult(doubts)
		}
		if !doubts.Remain() {
			return "", nil
		}
		values = doubts.values
	}
	named = values[:min(len(values), maxNamedValues)]
	if why == "" {
		quoted := wire.Each(named, func(value string) string { return Quote(clean(value)) })
		if more := len(values) - len(named); more > 0 {
			quoted = append(quoted, fmt.Sprintf("and %d more", more))
		}
		why = "nothing trusted vouches for " + strings.Join(quoted, ", ")
	}
	return "This session has read untrusted text, and " + why + ".", named
}

// Quote shows a value in a reason.
func Quote(value string) string { return strconv.Quote(text.Clip(value, 200)) }

// Doubts are the values of a call that nothing has vouched for yet.
type Doubts struct {
	settings *Settings
	stopped  func() bool
	values   []string
}

// hear drops the values that a text vouches for. Once the call has ended, nothing does.
func (d *Doubts) hear(evidence func() Evidence) {
	if !d.stopped() {
		e := evidence()
		d.values = slices.DeleteFunc(d.values, func(value string) bool { return !d.stopped() && e.Vouches(value) })
	}
}

// Remain reports whether there are any.
func (d *Doubts) Remain() bool { return len(d.values) > 0 }

// HearVoucher takes a value that was approved, or else a text of the user's.
func (d *Doubts) HearVoucher(words string, approved bool) {
	if approved {
		d.values = slices.DeleteFunc(d.values, func(value string) bool { return Same(value, words) })
	} else if d.settings.TrustUserText {
		d.hear(func() Evidence { return UserText(words) })
	}
}

// HearRead takes the record of a trusted read, with its whole output if the result holds only a part. It vouches
// only for the calls of its own principal.
func (d *Doubts) HearRead(call *pb.Call, whole, principal string) {
	// Where a text is cut, a part of an address could pass for a whole one. Arguments that are masked
	// may have been echoed.
	if call.GetPrincipal() != principal || call.GetAbridged() || strings.Contains(call.GetArguments(), secret.Mask) {
		return
	}
	if !call.GetResult().GetTruncated() {
		whole = call.GetResult().GetText()
	}
	d.hear(func() Evidence { return Output(call.GetArguments(), call.GetResult().GetOutputJson(), whole) })
}
