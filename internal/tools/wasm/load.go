package wasm

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/tetratelabs/wazero"
	"github.com/tetratelabs/wazero/api"
	"github.com/tetratelabs/wazero/experimental"
	"github.com/tetratelabs/wazero/imports/wasi_snapshot_preview1"
	"golang.org/x/time/rate"

	"github.com/toolsidecar/toolsidecar/internal/parse/arguments"
	"github.com/toolsidecar/toolsidecar/internal/tool"
	"github.com/toolsidecar/toolsidecar/internal/tool/text"
	"github.com/toolsidecar/toolsidecar/internal/tools/wasm/binary"
)

const (
	// MaxModuleBytes leaves room for the rest of an InstallTool request.
	MaxModuleBytes      = 30 << 20
	maxImports          = 256
	maxSchemaBytes      = 128 << 10
	maxDescriptionBytes = 8 << 10
	describeTimeout     = 10 * time.Second
)

const packages = `^(?:toolsidecar:sandbox/%[1]s@0\.1\.\d+|near:agent/%[1]s(?:@0\.[0-3]\.\d+)?)`

var (
	namePattern   = regexp.MustCompile(`^[A-Za-z][\w-]{0,63}$`)
	hostInterface = regexp.MustCompile(fmt.Sprintf(packages, "host") + "$")
	executeExport = regexp.MustCompile(fmt.Sprintf(packages, "tool") + "#execute$")
)

// CheckName says why a WASM tool cannot have the name, or returns nil.
func CheckName(name string) error {
	if !namePattern.MatchString(name) || strings.HasPrefix(name, "mcp__") {
		return fmt.Errorf("%w: %.80q cannot name a tool: use a letter, then up to 63 letters, digits, _ or -, and not mcp__ at the start", ErrInvalid, name)
	}
	return nil
}

// Load checks and compiles a module or component, and reads its description and schema. It registers
// nothing. What the result holds is freed by the garbage collector, so a tool that is replaced or
// removed stays usable for the calls that already have it.
func (m *Manager) Load(ctx context.Context, name string, file, capabilities []byte) (*Tool, error) {
	if err := CheckName(name); err != nil {
		return nil, err
	}
	// Compiling takes a core and much memory, and cannot be interrupted.
	select {
	case m.compiling <- struct{}{}:
		defer func() { <-m.compiling }()
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	t := &Tool{manager: m, Info: Info{Name: name, Size: len(file), Digest: fmt.Sprintf("%x", sha256.Sum256(file))}}
	if err := t.load(ctx, file, capabilities); err != nil {
		if ctx.Err() != nil {
			return nil, ctx.Err()
		}
		return nil, fmt.Errorf("%w: %s: %s", ErrInvalid, name, text.Clip(err.Error(), 4000))
	}
	t.requests = rate.NewLimiter(rate.Limit(m.Settings.HTTPPerMinute)/60, m.Settings.HTTPPerMinute)
	return t, nil
}

func (t *Tool) load(ctx context.Context, file, capabilities []byte) (err error) {
	if len(file) > MaxModuleBytes {
		return fmt.Errorf("it is over the limit of %d MiB", MaxModuleBytes>>20)
	}
	if t.Capabilities, t.Warnings, err = ParseCapabilities(CapabilitiesName, capabilities); err != nil {
		return err
	}
	core, err := binary.Core(file, executeExport.MatchString)
	if err != nil {
		return err
	}
	if core, err = binary.Confine(core); err != nil {
		return err
	}
	cache := filepath.Join(t.manager.CacheDir, t.Digest)
	if t.compile(ctx, core, cache) != nil {
		// The fault may be the cache's, if it is damaged or its disk is full.
		_ = os.RemoveAll(cache) // At worst it is pruned later.
		if err := t.compile(ctx, core, ""); err != nil {
			return fmt.Errorf("it is not valid WebAssembly: %w", err)
		}
	}
	if err := t.checkExports(); err != nil {
		return err
	}
	if err := t.link(ctx); err != nil {
		return err
	}
	for _, name := range t.Capabilities.Secrets.Allowed {
		if !strings.ContainsAny(name, "*?") && !t.manager.Secrets.Configured(name) {
			t.warn("the secret %s does not stand under secrets: in the sidecar's config", name)
		}
	}
	return t.describe(ctx)
}

func (t *Tool) warn(format string, args ...any) {
	t.Warnings = append(t.Warnings, text.Clip(fmt.Sprintf(format, args...), 1000))
}

// compile gives the tool a runtime of its own, since two tools may import one name with different types.
func (t *Tool) compile(ctx context.Context, core []byte, cacheDir string) (err error) {
	defer func() {
		if p := recover(); p != nil {
			err = fmt.Errorf("the compiler failed: %v", p)
		}
	}()
	config := wazero.NewRuntimeConfig()
	if cacheDir != "" {
		cache, err := wazero.NewCompilationCacheWithDir(cacheDir)
		if err != nil {
			return err
		}
		config = config.WithCompilationCache(cache)
	}
	t.runtime = wazero.NewRuntimeWithConfig(ctx, config)
	t.compiled, err = t.runtime.CompileModule(experimental.WithFunctionListenerFactory(ctx, refuelListener), core)
	return err
}

// signature writes a function's type with "i" for i32 and "I" for i64, as in "ii:i".
func signature(f api.FunctionDefinition) string {
	letters := func(types []api.ValueType) (s string) {
		for _, t := range types {
			s += map[api.ValueType]string{api.ValueTypeI32: "i", api.ValueTypeI64: "I"}[t]
			if t != api.ValueTypeI32 && t != api.ValueTypeI64 {
				s += "?"
			}
		}
		return s
	}
	return letters(f.ParamTypes()) + ":" + letters(f.ResultTypes())
}

func (t *Tool) checkExports() error {
	exports := t.compiled.ExportedFunctions()
	for name := range exports {
		if executeExport.MatchString(name) {
			t.prefix = max(t.prefix, strings.TrimSuffix(name, "execute"))
		}
	}
	if t.prefix == "" {
		return errors.New("it does not export execute from the interface tool, of toolsidecar:sandbox@0.1.0 or of near:agent up to 0.3; " +
			"`sidecar wasm new` writes a project that does")
	}
	for _, want := range [][2]string{
		{t.prefix + "execute", "iiiii:i"}, {t.prefix + "schema", ":i"}, {t.prefix + "description", ":i"}, {"cabi_realloc", "iiii:i"},
	} {
		if f := exports[want[0]]; f == nil || signature(f) != want[1] {
			return fmt.Errorf("it does not export %s with the type that the WIT file gives it", want[0])
		}
	}
	for _, name := range []string{binary.StartExport, "_initialize"} {
		if exports[name] != nil {
			t.initializers = append(t.initializers, name)
		}
	}
	if exports["_start"] != nil && t.initializers == nil {
		return errors.New("it is a command, with _start; build it as a library (in Go, with -buildmode=c-shared)")
	}
	memory := t.compiled.ExportedMemories()["memory"]
	if memory == nil {
		return errors.New("it does not export its memory")
	}
	if mib := t.manager.Settings.MemoryMiB; uint64(memory.Min())<<16 > uint64(mib)<<20 {
		return fmt.Errorf("it starts with more memory than the limit of %d MiB (wasm.memory_mib)", mib)
	}
	return nil
}

// link provides each function that the module imports, under the very name by which it does.
func (t *Tool) link(ctx context.Context) error {
	imports := t.compiled.ImportedFunctions()
	if len(imports) > maxImports {
		return fmt.Errorf("it imports more than the limit of %d functions", maxImports)
	}
	modules := map[string]wazero.HostModuleBuilder{}
	var unserved []string
	for _, f := range imports {
		from, name, _ := f.Import()
		if modules[from] == nil {
			if modules[from] = t.runtime.NewHostModuleBuilder(from); from == wasi_snapshot_preview1.ModuleName {
				wasi_snapshot_preview1.NewFunctionExporter().ExportFunctions(modules[from])
			}
		}
		var run hostFunction
		switch unversioned, _, _ := strings.Cut(from, "@"); {
		case from == wasi_snapshot_preview1.ModuleName:
			continue
		case hostInterface.MatchString(from):
			run = hostFunctions[name+" "+signature(f)]
		case strings.HasPrefix(from, "wasi:"):
			if run = wasiFunction(unversioned, name, signature(f)); run == nil {
				run = func(*instance, []uint64) {
					panic(guestError("it called " + name + " from " + from + ", which tools do not have"))
				}
				unserved = append(unserved, unversioned)
			}
		}
		if run == nil {
			return fmt.Errorf("it imports %.100q from %.100q, which the sidecar does not provide, or not with that type", name, from)
		}
		modules[from].NewFunctionBuilder().WithGoModuleFunction(run, f.ParamTypes(), f.ResultTypes()).Export(name)
	}
	for _, module := range modules {
		if _, err := module.Instantiate(ctx); err != nil {
			return err
		}
	}
	if slices.Sort(unserved); unserved != nil {
		t.warn("it imports functions from %s, and fails if it calls one", strings.Join(slices.Compact(unserved), ", "))
	}
	return nil
}

// describe asks the tool what it is, with no capability.
func (t *Tool) describe(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, describeTimeout)
	defer cancel()
	var schema string
	in := &instance{tool: t, ctx: ctx, secrets: t.manager.Secrets}
	err := in.run(func() {
		t.Description = strings.TrimSpace(in.textAt(in.export(t.prefix+"description"), maxOutputBytes, "its description"))
		schema = in.textAt(in.export(t.prefix+"schema"), maxSchemaBytes, "its schema")
	})
	if err != nil {
		return fmt.Errorf("it did not give its description and schema: %w%s", err, in.evidence())
	}
	var shape struct{ Type any }
	if t.Schema = json.RawMessage(schema); json.Unmarshal(t.Schema, &shape) != nil || !strings.HasPrefix(strings.TrimSpace(schema), "{") {
		return fmt.Errorf("its schema is not a JSON object: %.200q", schema)
	}
	if t.schema = arguments.NewSchema(t.Schema); t.schema.Err() != nil {
		return fmt.Errorf("its schema cannot be used: %w", t.schema.Err())
	}
	switch shape.Type {
	case "object":
	case nil:
		t.warn(`its schema lacks "type": "object", which model providers ask for`)
	default:
		return errors.New(`its schema's type is not "object", and a tool's arguments always are one`)
	}
	if t.Description == "" {
		t.warn("its description is empty, so a model cannot tell what it is for")
	}
	if len(t.Description) > maxDescriptionBytes {
		t.Description = text.Clip(t.Description, maxDescriptionBytes)
		t.warn("its description was cut to %d KiB", maxDescriptionBytes>>10)
	}
	t.spec = tool.Spec{
		Name: t.Name, Description: t.Description, Schema: t.Schema, ReadOnly: t.Capabilities.ReadOnly(),
		Default: tool.Allow, Timeout: callTimeout, Definition: t.Digest + t.Capabilities.String(),
	}
	return nil
}
