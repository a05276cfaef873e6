package arguments_test

import (
	"fmt"
	"math"
	"strings"
	"testing"
	"time"

	"github.com/santhosh-tekuri/jsonschema/v6"

	"github.com/toolsidecar/toolsidecar/internal/parse/arguments"
	st "github.com/toolsidecar/toolsidecar/internal/testing/sidecartest"
)

// ratio reports the best time of f over the best time of base, taking turns between them.
func ratio(b *testing.B, unit string, f, base func()) {
	best := [2]time.Duration{math.MaxInt64, math.MaxInt64}
	for b.Loop() {
		for i, run := range []func(){f, base} {
			start := time.Now()
			run()
			best[i] = min(best[i], time.Since(start))
		}
	}
	b.ReportMetric(float64(best[0])/float64(best[1]), unit)
}

// BenchmarkValidCall compares Read with what a sidecar without repair would do: decode and validate.
func BenchmarkValidCall(b *testing.B) {
	const source = `{"type": "object", "required": ["title"], "properties": {"title": {"type": "string"}, "id": {"type": "integer"},
		"status": {"enum": ["open", "closed"]}, "labels": {"anyOf": [{"type": "array", "items": {"type": "string"}}, {"type": "null"}]}}}`
	const raw = `{"title": "Cannot log in", "id": 41, "status": "open", "labels": ["auth", "ui"]}`
	doc, err := jsonschema.UnmarshalJSON(strings.NewReader(source))
	st.Must(b, err)
	compiler := jsonschema.NewCompiler()
	st.Must(b, compiler.AddResource("tool:///schema", doc))
	bare, schema := compiler.MustCompile("tool:///schema"), arguments.NewSchema([]byte(source))
	ratio(b, "read/validate", func() {
		if _, _, err := schema.Read(raw, true); err != nil {
			b.Fatal(err)
		}
	}, func() {
		v, _ := jsonschema.UnmarshalJSON(strings.NewReader(raw))
		st.Must(b, bare.Validate(v))
	})
}

// BenchmarkGrowth reports about 8 where the cost is linear, and would report 64 where it is quadratic.
func BenchmarkGrowth(b *testing.B) {
	schema := arguments.NewSchema([]byte(`{"properties": {"ids": {"type": "array", "items": {"anyOf": [{"type": "integer"}, {"type": "null"}]}}}}`))
	fill := func(head, unit, tail string) func(int) string {
		return func(n int) string { return head + strings.Repeat(unit, n/len(unit)) + tail }
	}
	for name, text := range map[string]func(int) string{
		"escapes":   fill(`{'a': '`, `abc\d`, `'}`),
		"repeats":   fill("", `{"a": [1, 2]}`, ""),
		"tokens":    fill("{}", "<|call|>", ""),
		"truncated": fill(`{"a": [`, `{"b": "c"},`, ""),
		"coercions": fill(`{"ids": "[`, `'123456',`, `]"}`),
		"failures":  fill(`{"ids": [`, `"abcdefg",`, `]}`),
		"keys": func(n int) string {
			var keys strings.Builder
			for i := 0; keys.Len() < n; i++ {
				fmt.Fprintf(&keys, `"key%d":1,`, i)
			}
			return "{" + keys.String() + "}"
		},
	} {
		b.Run(name, func(b *testing.B) {
			large, small := text(8_000_000), text(1_000_000)
			ratio(b, "8MB/1MB", func() { _, _, _ = schema.Read(large, true) }, func() { _, _, _ = schema.Read(small, true) })
		})
	}
}

// BenchmarkDefaults fills in ten times as many defaults, which should take about ten times as long.
func BenchmarkDefaults(b *testing.B) {
	filling := func(count int) func() {
		properties := make([]string, count)
		for i := range properties {
			properties[i] = fmt.Sprintf(`"key%d": {"default": %d}`, i, i)
		}
		schema := arguments.NewSchema([]byte(`{"properties": {` + strings.Join(properties, ",") + `}}`))
		st.Must(b, schema.Err()) // It compiles the schema, which happens once for each tool.
		return func() { st.Equal(b, "defaults", len(schema.WithDefaults([]byte("{}"))), count) }
	}
	ratio(b, "20000/2000", filling(20_000), filling(2_000))
}
