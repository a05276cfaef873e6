package operator

import "context"

// Interrupt cancels the session's calls and batches: those with the key or, without one, all.
// A key is closed first, so that a call which is still on its way does not start either.
func (s *Service) Interrupt(ctx context.Context, session, key string) (err error) {
	if key != "" {
		err = s.Store.Claims.CloseKey(ctx, session, key)
	}
	s.Store.InFlight.Interrupt(session, key)
	if key == "" || err != nil {
		return err
	}
	return s.Store.Approvals.CloseKey(ctx, session, key)
}
