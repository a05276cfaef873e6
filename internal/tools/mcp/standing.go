package mcp

import (
	"fmt"
	"net/http"
	"time"
)

// maxReopenFailures is how often in a row a standing stream may find no server, before the session is given up.
const maxReopenFailures = 5

// minStreamLife spaces out the requests to a server that closes each stream at once.
const minStreamLife = 250 * time.Millisecond

// A standingStream is the GET stream on which a server speaks unasked. Proxies close it when it is idle,
// so it is opened again for as long as the session lasts. The SDK would end the session at the sixth close.
type standingStream struct {
	*httpTransport
	request *http.Request
	body    *routedBody
	opened  time.Time
}

func (s *standingStream) Read(p []byte) (int, error) {
	for s.request.Context().Err() == nil {
		if n, _ := s.body.Read(p); n > 0 {
			return n, nil
		}
		s.body.Close()
		if err := s.reopen(); err != nil {
			s.retire(err)
			<-s.request.Context().Done() // The calls that run may still be answered.
		}
	}
	return 0, s.request.Context().Err()
}

func (s *standingStream) reopen() error {
	ctx, failures := s.request.Context(), 0
	for pause := firstBackoff; sleep(ctx, max(pause, minStreamLife-time.Since(s.opened))); pause = min(2*pause, lastBackoff) {
		response, err := s.send(s.request, nil)
		if err != nil {
			failures++
			if failures == maxReopenFailures {
				return fmt.Errorf("the connection ended (%w)", err)
			}
			continue
		}
		if isStream(response) {
			s.body, s.opened = newBody(response, s.router, nil), time.Now()
			s.changed.raise() // A notification may have been missed.
			return nil
		}
		response.Body.Close()
		if response.StatusCode == http.StatusNotFound || response.StatusCode == http.StatusBadRequest {
			return errExpired
		}
	}
	return ctx.Err()
}

func (s *standingStream) Close() error { return s.body.Close() }
