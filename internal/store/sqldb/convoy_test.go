package sqldb

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"testing/synctest"
	"time"
)

func TestConvoySendsAWriteAgainOnlyIfItCannotHaveBeenMade(t *testing.T) {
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
			cs := &convoys{underWay: make(chan struct{}, 1), transact: func(_ context.Context, op func(Conn) error) error {
				return errors.Join(op(Conn{}), <-ends)
			}}
			cs.underWay <- struct{}{} // An earlier convoy never arrives.
			var (
				runs [2]int
				errs [2]error
			)
			for i := range runs {
				go func() { errs[i] = cs.write(t.Context(), func(Conn) error { runs[i]++; return nil }) }()
			}
			ends <- c.failure
			close(ends)
			time.Sleep(convoyPatience)
			synctest.Wait()
			for i := range runs {
				if runs[i] != c.runs || (errs[i] != nil) != c.wantFailed {
					t.Errorf("after %v a write ran %d times and gave %v", c.failure, runs[i], errs[i])
				}
			}
		})
	}
}
