package secret

import (
	"context"
	"fmt"
	"log/slog"
	"regexp"
	"strings"
)

// Handler wraps a log handler so that no secret of the set, and no URL's query or password, reaches it.
// Nor does one of the masker in a record's context. Attributes given to With are cleaned then, of the
// secrets known by then.
func (s *Set) Handler(next slog.Handler) slog.Handler { return handler{next, s.Masker()} }

type maskerKey struct{}

// ForLogs returns a context under which the logs are redacted with this masker.
func (s *Masker) ForLogs(ctx context.Context) context.Context {
	return context.WithValue(ctx, maskerKey{}, s)
}

type handler struct {
	slog.Handler
	masker *Masker
}

func (h handler) Handle(ctx context.Context, r slog.Record) error {
	if masker, ok := ctx.Value(maskerKey{}).(*Masker); ok {
		h.masker = masker
	}
	clean := slog.NewRecord(r.Time, r.Level, h.text(r.Message), r.PC)
	r.Attrs(func(a slog.Attr) bool {
		clean.AddAttrs(h.attr(a))
		return true
	})
	return h.Handler.Handle(ctx, clean)
}

func (h handler) WithAttrs(attrs []slog.Attr) slog.Handler {
	return handler{h.Handler.WithAttrs(h.attrs(attrs)), h.masker}
}

func (h handler) WithGroup(name string) slog.Handler {
	return handler{h.Handler.WithGroup(name), h.masker}
}

func (h handler) attrs(attrs []slog.Attr) []slog.Attr {
	clean := make([]slog.Attr, len(attrs))
	for i, a := range attrs {
		clean[i] = h.attr(a)
	}
	return clean
}

func (h handler) attr(a slog.Attr) slog.Attr {
	switch a.Value = a.Value.Resolve(); a.Value.Kind() {
	case slog.KindGroup:
		a.Value = slog.GroupValue(h.attrs(a.Value.Group())...)
	case slog.KindString:
		a.Value = slog.StringValue(h.text(a.Value.String()))
	case slog.KindAny:
		text := fmt.Sprintf("%+v", a.Value.Any())
		if data, ok := a.Value.Any().([]byte); ok {
			text = string(data)
		}
		if clean := h.text(text); clean != text {
			a.Value = slog.StringValue(clean)
		}
	default:
	}
	return a
}

var (
	urlPassword = regexp.MustCompile(`(://)[^\s"/?#]*@`)
	urlQuery    = regexp.MustCompile(`(://[^\s"?]*)\?[^\s"]*`)
)

func (h handler) text(s string) string {
	if s = h.masker.Redact(s); strings.Contains(s, "://") {
		s = urlQuery.ReplaceAllString(urlPassword.ReplaceAllString(s, "$1"), "$1")
	}
	return s
}
