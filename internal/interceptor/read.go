package interceptor

import (
	"context"
	"sync"

	"github.com/toolsidecar/toolsidecar/internal/catalog"
	"github.com/toolsidecar/toolsidecar/internal/decide/gate"
	"github.com/toolsidecar/toolsidecar/internal/guard/secret"
	"github.com/toolsidecar/toolsidecar/internal/parse/arguments"
	"github.com/toolsidecar/toolsidecar/internal/tool"
)

// maxNesting is how deep calls may invoke calls.
const maxNesting = 8

// A reading is which call a model means.
type reading struct {
	gate.Candidate
	// guessed is made by guessing, when it is first needed.
	guessed *secret.Masker
	// opened says that the call is an envelope whose children read its arguments.
	opened bool
	// entry is nil if no tool was found, and Arguments if they could not be read.
	entry   *catalog.Entry
	repairs []tool.Repair
}

func (r *run) unread() *reading {
	return &reading{Candidate: gate.Candidate{Call: r.call, Masker: r.secrets, Identity: r.canonical, Own: r.own}}
}

// read is the stages resolve and arguments. It gives as much of a reading as it got to.
func (d *decider) read(ctx context.Context, r *run) (*reading, *tool.Result) {
	read := r.unread()
	switch {
	case r.envelope != nil:
		read.Spec, read.opened = envelopeSpec, r.envelope.Fault == nil
		if fault := r.envelope.Fault; fault != nil {
			return read, refusedBy("envelope", tool.AsError(fault))
		}
		return read, nil
	case ctx.Err() != nil:
		return read, from("resolve", tool.SkipEnded(ctx))
	}
	if err := d.resolve(ctx, r, read); err != nil {
		return read, refusedBy("resolve", err)
	}
	read.entry.WarnOfFlaws(ctx, d.log)
	if err := read.setArguments(read.RawArguments, d.settings.Repair); err != nil {
		return read, refusedBy("arguments", err)
	}
	return read, nil
}

// resolve finds the tool among those in scope.
func (d *decider) resolve(ctx context.Context, r *run, read *reading) *tool.Error {
	if r.depth > maxNesting {
		return tool.Errorf(tool.ResourceExhausted, tool.CodeNestingTooDeep, "Calls may be nested %d deep, so this one did not run.", maxNesting)
	}
	read.Session.Waits = catalog.MayMeanWaitCall(read.Name) && d.store.Claims.HasYielded(ctx, read.Session.ID)
	entry, repairs, err := d.catalog.Resolve(ctx, &read.Request, d.settings.Repair)
	if err == nil {
		read.setTool(entry, repairs)
	}
	if read.CutOff {
		return arguments.CutOff() // Also where the name means nothing, since that may be where it was cut.
	}
	return err
}

func (read *reading) setTool(entry *catalog.Entry, repairs []tool.Repair) {
	read.entry, read.Spec, read.Schema, read.repairs = entry, &entry.Spec, entry.Schema, repairs
	read.Previewer, _ = entry.Tool.(tool.Previewer)
	read.Irreversible = entry.Settings.Irreversible != nil && *entry.Settings.Irreversible
}

// setArguments repairs and validates a text, and lets the tool say what it needs. Later stages and the tool
// see only the value that it sets.
func (read *reading) setArguments(raw string, repair bool) *tool.Error {
	value, repairs, refusal := read.entry.Read(raw, repair)
	if refusal != nil {
		return refusal
	}
	read.Arguments, read.repairs = value, append(read.repairs, repairs...)
	read.Identity = sync.OnceValue(func() string { return read.Schema.Identity(value, read.Spec.Cosmetic) })
	if inspector, ok := read.entry.Tool.(tool.Inspector); ok {
		traits, err := inspector.Inspect(&read.Call)
		if err != nil {
			return tool.AsError(err)
		}
		read.Traits = traits
	}
	if read.MayWrite() && read.Traits.Meaning.Paths == nil { // A file tool knows what it would replace.
		return secret.RefuseMask(value)
	}
	return nil
}
