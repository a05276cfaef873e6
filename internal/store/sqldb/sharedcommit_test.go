package sqldb

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"testing/synctest"
	"time"
)

func TestSharedCommitSendsAWriteAgainOnlyIfItCannotHaveBeenMade(t *testing.T) {
	for _, c := range []struct {
		failure    error
		runs       int
		wantFailed bool
	}{
		{nil, 1, false},
		{errors.New("a neighbour's refusal"), 2, false},
		{fault(errors.New("a neighbour's fault")), 2, false},
		{fmt.Errorf("%w: %w", errInDoubt, ErrUnavailable), 1, true},
	} {
		synctest.Test(t, func(t *testing.T) {
			ends := make(chan error, 3)
			var (
				runs [2]int
				errs [2]error
			)
			cs := &sharedCommits{underWay: make(chan struct{}, 1), commit: func(_ context.Context, statements []statement) error {
				for _, s := range statements {
					runs[s.args[0].(int)]++
				}
				return <-ends
			}}
			cs.underWay <- struct{}{} // An earlier commit never ends.
			for i := range runs {
				go func() { errs[i] = cs.write(t.Context(), []statement{{args: []any{i}}}) }()
			}
			ends <- c.failure
			close(ends)
			time.Sleep(gatherPatience)
			synctest.Wait()
			for i := range runs {
				if runs[i] != c.runs || (errs[i] != nil) != c.wantFailed {
					t.Errorf("after %v a write ran %d times and gave %v", c.failure, runs[i], errs[i])
				}
			}
		})
	}
}
