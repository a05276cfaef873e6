package operator

import (
	"context"

	"github.com/toolsidecar/toolsidecar/internal/decide/flow"
	"github.com/toolsidecar/toolsidecar/internal/guard/secret"
	"github.com/toolsidecar/toolsidecar/internal/tool"
)

// RecordContext tells the gate of text that a session's model is given and that no tool wrote.
func (s *Service) RecordContext(ctx context.Context, session *tool.Session, text string, fromUser bool) error {
	switch settings := &s.Chain.Settings().Flow; {
	case !settings.On():
		return nil
	case !fromUser:
		return s.Store.Exposures.Expose(ctx, session.ID)
	case settings.TrustUserText && settings.Mode == flow.Ask:
		return s.Store.Exposures.AddUserText(ctx, session, secret.Text(s.Secrets.Masker(), text))
	}
	return nil
}
