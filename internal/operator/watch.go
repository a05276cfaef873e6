package operator

import (
	"cmp"
	"context"
	"sync"
	"time"

	"github.com/toolsidecar/toolsidecar/internal/tool"
)

const (
	tick = 500 * time.Millisecond
	// lingerLease is how long a function counts as running after a sidecar last knew that it was.
	lingerLease = 3 * time.Second
	// A check that tells nothing is made again after a wait that doubles between these two.
	firstRecheck, lastRecheck = time.Second, time.Hour
	// maxChecks is how many calls of one tool are verified at a time. A verifier that hangs holds up no other tool's.
	maxChecks = 8
)

// A recheck is when a call is next verified, and how long the wait before that was.
type recheck struct {
	id   tool.ExecutionID
	tool string
	at   time.Time
	wait time.Duration
	busy bool
}

// Watch does what nobody is waiting for, until ctx ends. It verifies the calls that are unresolved, such as those
// of a crash, takes the results that functions give late, and tells the fleet which functions are still running.
func (s *Service) Watch(ctx context.Context) {
	var workers sync.WaitGroup
	defer workers.Wait()
	ticker := time.NewTicker(tick)
	defer ticker.Stop()
	rechecks, checking, done := map[tool.ExecutionID]recheck{}, map[string]int{}, make(chan recheck)
	for {
		select {
		case <-ctx.Done():
			return
		case late := <-s.Hosts.Late():
			workers.Go(func() { s.TakeLate(ctx, late) })
			continue
		case next := <-done:
			rechecks[next.id] = next
			checking[next.tool]--
		case <-ticker.C:
			if ids := s.Hosts.Lingering(); len(ids) > 0 {
				_ = s.Store.Claims.Linger(ctx, s.Now().Add(lingerLease), ids...) // The next tick tries again.
			}
			rechecks = s.toVerify(ctx, rechecks)
		}
		for id, r := range rechecks {
			if r.busy || s.Now().Before(r.at) || checking[r.tool] >= maxChecks {
				continue
			}
			r.busy = true
			rechecks[id] = r
			checking[r.tool]++
			workers.Go(func() {
				select {
				case done <- s.check(ctx, r):
				case <-ctx.Done():
				}
			})
		}
	}
}

// toVerify gives the unresolved calls whose tools have a verify, with what was known of them before.
func (s *Service) toVerify(ctx context.Context, before map[tool.ExecutionID]recheck) map[tool.ExecutionID]recheck {
	after := map[tool.ExecutionID]recheck{}
	if !s.Catalog.Verifies() {
		return after
	}
	verified := map[string]bool{}
	_ = s.Store.Journal.Unresolved(ctx, func(id tool.ExecutionID, name string) bool { // The next tick tries again.
		if _, known := verified[name]; !known {
			verified[name] = s.Catalog.Override(name).Verify != nil
		}
		if verified[name] {
			after[id] = cmp.Or(before[id], recheck{id: id, tool: name})
		}
		return true
	})
	return after
}

// check verifies a call, and says when that is next to be done.
func (s *Service) check(ctx context.Context, r recheck) recheck {
	ctx, cancel := context.WithTimeout(ctx, tool.DefaultTimeout)
	defer cancel()
	var retryAt time.Time
	if call, err := s.Store.Journal.Call(ctx, r.id); err == nil {
		_, retryAt = s.verify(ctx, call, nil)
	}
	r.busy, r.wait = false, min(max(2*r.wait, firstRecheck), lastRecheck)
	r.at = s.Now().Add(r.wait)
	if retryAt.After(s.Now()) && retryAt.Before(r.at) {
		r.at = retryAt
	}
	return r
}
