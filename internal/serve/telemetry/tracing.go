package telemetry

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"os"
	"slices"
	"strings"
	"time"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracegrpc"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracehttp"
	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/sdk/resource"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/trace"
	"google.golang.org/grpc/metadata"

	"github.com/toolsidecar/toolsidecar/internal/store/journal"
	"github.com/toolsidecar/toolsidecar/internal/tool"
	"github.com/toolsidecar/toolsidecar/internal/tool/text"
)

// maxContent bounds the arguments and the result in a span.
const maxContent = 16 << 10

// Tracer sends a span for each call over OTLP.
type Tracer struct {
	provider *sdktrace.TracerProvider
	tracer   trace.Tracer
	// content says that spans carry arguments and results.
	content bool
}

func env(name string) string { return strings.ToLower(strings.TrimSpace(os.Getenv(name))) }

// NewTracer returns nil unless the standard OTEL_ variables ask for traces.
func NewTracer(ctx context.Context, log *slog.Logger) (*Tracer, error) {
	asked := cmp.Or(env("OTEL_TRACES_EXPORTER"), env("OTEL_EXPORTER_OTLP_ENDPOINT"), env("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT")) != ""
	switch exporters := cmp.Or(env("OTEL_TRACES_EXPORTER"), "otlp"); {
	case !asked || exporters == "none" || env("OTEL_SDK_DISABLED") == "true":
		return nil, nil
	case !strings.Contains(exporters, "otlp"):
		return nil, fmt.Errorf("OTEL_TRACES_EXPORTER is %q, and the sidecar has only otlp", exporters)
	}
	var (
		exporter sdktrace.SpanExporter
		err      error
	)
	switch protocol := cmp.Or(env("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL"), env("OTEL_EXPORTER_OTLP_PROTOCOL"), "http/protobuf"); protocol {
	case "grpc":
		exporter, err = otlptracegrpc.New(ctx)
	case "http/protobuf":
		exporter, err = otlptracehttp.New(ctx)
	default:
		err = fmt.Errorf("the OTLP protocol is %q; want grpc or http/protobuf", protocol)
	}
	if err != nil {
		return nil, err
	}
	otel.SetErrorHandler(otel.ErrorHandlerFunc(func(err error) { log.Warn("traces cannot be sent", "error", err) }))
	self, err := resource.New(ctx, resource.WithTelemetrySDK(),
		resource.WithAttributes(attribute.String("service.name", "toolsidecar"), attribute.String("service.version", tool.Version)), resource.WithFromEnv())
	if err != nil {
		return nil, err
	}
	t := &Tracer{provider: sdktrace.NewTracerProvider(sdktrace.WithBatcher(exporter), sdktrace.WithResource(self))}
	t.tracer = t.provider.Tracer("toolsidecar")
	t.content = slices.Contains([]string{"true", "span_only", "span_and_event"}, env("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"))
	return t, nil
}

// Close sends the spans that are left, if the receiver takes them soon.
func (t *Tracer) Close() error {
	ctx, cancel := context.WithTimeout(context.Background(), 3*time.Second)
	defer cancel()
	if err := t.provider.Shutdown(ctx); err != nil {
		otel.Handle(err)
	}
	return nil
}

// Observe is the interceptor.Observer that makes the span. Tools find it in their context, and pass it on.
func (t *Tracer) Observe(ctx context.Context) (context.Context, func(journal.Record, *tool.Spec)) {
	if !trace.SpanContextFromContext(ctx).IsValid() {
		header := func(name string) string { return strings.Join(metadata.ValueFromIncomingContext(ctx, name), ",") }
		ctx = propagation.TraceContext{}.Extract(ctx, propagation.MapCarrier{"traceparent": header("traceparent"), "tracestate": header("tracestate")})
	}
	ctx, span := t.tracer.Start(ctx, "execute_tool", trace.WithAttributes(attribute.String("gen_ai.operation.name", "execute_tool")))
	return ctx, func(record journal.Record, _ *tool.Spec) { t.end(span, record) }
}

func (t *Tracer) end(span trace.Span, record journal.Record) {
	defer span.End()
	call := record.Value()
	r := call.GetResult()
	// A name that a model invented stays out of the span's name, by which backends group.
	span.SetName(strings.TrimSpace("execute_tool " + r.GetTool()))
	span.SetAttributes(
		attribute.String("gen_ai.tool.name", cmp.Or(r.GetTool(), r.GetRequestedTool())),
		attribute.String("gen_ai.tool.type", "function"),
		attribute.String("gen_ai.tool.call.id", text.Clip(r.GetCallId(), 256)),
		attribute.String("gen_ai.conversation.id", call.GetSessionId()),
		attribute.String("toolsidecar.execution_id", r.GetExecutionId()),
		attribute.String("toolsidecar.requested_tool", r.GetRequestedTool()),
		attribute.String("toolsidecar.status", word(r.GetStatus())),
		attribute.Int("toolsidecar.attempts", int(r.GetAttempts())),
		attribute.Int("toolsidecar.repairs", len(r.GetRepairs())),
		attribute.Bool("toolsidecar.replayed", r.GetReplayed()),
	)
	if r.GetError() != nil {
		span.SetAttributes(attribute.String("error.type", category(r)))
		span.SetStatus(codes.Error, r.GetError().GetCode()) // The message may quote arguments or output.
	}
	if t.content {
		span.SetAttributes(attribute.String("gen_ai.tool.call.arguments", text.Clip(call.GetArguments(), maxContent)),
			attribute.String("gen_ai.tool.call.result", text.Clip(r.GetText(), maxContent)))
	}
}
