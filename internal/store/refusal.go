package store

import (
	"errors"
	"slices"

	"github.com/toolsidecar/toolsidecar/internal/store/approvals"
	"github.com/toolsidecar/toolsidecar/internal/store/claims"
	"github.com/toolsidecar/toolsidecar/internal/store/journal"
	"github.com/toolsidecar/toolsidecar/internal/store/quotas"
	"github.com/toolsidecar/toolsidecar/internal/store/sqldb"
	"github.com/toolsidecar/toolsidecar/internal/tool"
)

// lostRaces are the store's refusals of a call that another overtook after it was decided. Deciding again says why.
var lostRaces = []error{claims.ErrOvertaken, journal.ErrBudgetSpent, quotas.ErrOver, approvals.ErrGrantGone, approvals.ErrDeniedMeanwhile}

// Refusal is the result of a call that the store turned away or could not record, or nil for a lost race.
func Refusal(err error) *tool.Result {
	refusal, worded := errors.AsType[*tool.Error](err)
	switch {
	case slices.ContainsFunc(lostRaces, func(race error) bool { return errors.Is(err, race) }):
		return nil
	case worded:
		return tool.Refuse(refusal)
	case errors.Is(err, sqldb.ErrDamaged):
		return tool.Refuse(tool.JournalDamaged())
	}
	return tool.Refuse(tool.JournalDown(err))
}
