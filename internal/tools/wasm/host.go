package wasm

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"path/filepath"
	"slices"

	"github.com/toolsidecar/toolsidecar/internal/tool"
	"github.com/toolsidecar/toolsidecar/internal/tool/text"
)

const (
	maxLogs        = 1000
	maxLogBytes    = 4 << 10
	maxNameBytes   = 4 << 10
	maxFileBytes   = 8 << 20
	maxInvocations = 20
)

// The cases of an option and of a result.
const (
	caseNone, caseSome = 0, 1
	caseOK, caseError  = 0, 1
)

// hostFunctions is the interface "host" in the canonical ABI, by name and signature. A string or a
// list is an address and a length, an option has its case first, and a result that is larger than
// one value is written where the last argument points.
var hostFunctions = map[string]hostFunction{
	"log iii:": func(in *instance, s []uint64) {
		in.log(uint32(s[0]), in.view(s[1], s[2]))
	},
	"now-millis :I": func(in *instance, s []uint64) {
		s[0] = uint64(in.tool.manager.Now().UnixMilli())
	},
	"workspace-read iii:": func(in *instance, s []uint64) {
		if content, ok := in.readFile(in.name(s[0], s[1])); ok {
			in.answer(s[2], caseSome, content)
		} else {
			in.put(s[2], caseNone)
		}
	},
	"http-request iiiiiiiiiiii:": func(in *instance, s []uint64) {
		in.lowerRequest(s, uint32(s[9])*uint32(s[10]), s[11])
	},
	"http-request iiiiiiiiii:": func(in *instance, s []uint64) { // From before timeout-ms.
		in.lowerRequest(s, 0, s[9])
	},
	"tool-invoke iiiii:": func(in *instance, s []uint64) {
		if output, err := in.invoke(in.name(s[0], s[1]), in.text(s[2], s[3])); err != nil {
			in.answer(s[4], caseError, err.Error())
		} else {
			in.answer(s[4], caseOK, output)
		}
	},
	"secret-exists ii:i": func(in *instance, s []uint64) {
		name := in.name(s[0], s[1])
		s[0] = truth(in.granted.allowsSecret(name) && in.secrets.Exists(name))
	},
}

func truth(b bool) uint64 {
	if b {
		return 1
	}
	return 0
}

// name reads a short string. One that is too long is cut, and then names nothing.
func (in *instance) name(address, size uint64) string {
	data := in.view(address, size)
	return string(data[:min(len(data), maxNameBytes)])
}

func (in *instance) log(level uint32, message []byte) {
	levels := []slog.Level{slog.LevelDebug - 4, slog.LevelDebug, slog.LevelInfo, slog.LevelWarn, slog.LevelError}
	if level >= uint32(len(levels)) {
		panic(guestError(fmt.Sprintf("it logged at the level %d, which there is not", level)))
	}
	if in.logs++; in.logs > maxLogs+1 {
		return
	}
	m := in.tool.manager
	attrs := []any{"tool", in.tool.Name}
	if in.call != nil {
		attrs = append(attrs, "execution_id", in.call.ExecutionID)
	}
	if in.logs > maxLogs {
		m.Log.WarnContext(in.ctx, "a WASM tool's further messages are dropped", append(attrs, "limit", maxLogs)...)
		return
	}
	// More is read than is kept, so that the cut comes after redaction.
	line := text.Clip(in.secrets.Redact(text.Valid(string(message[:min(len(message), 8*maxLogBytes)]))), maxLogBytes)
	if levels[level] == slog.LevelError {
		fmt.Fprintln(in, line)
	}
	m.Log.Log(in.ctx, levels[level], "a WASM tool logged", append(attrs, "message", line)...)
}

func (in *instance) readFile(path string) (content string, ok bool) {
	m := in.tool.manager
	var err error
	covers := func(relative string) bool {
		return in.granted.Workspace.covers(relative) && !in.withholds(func(c *Capabilities) bool { return c.Workspace.covers(relative) })
	}
	if covers(filepath.Clean(path)) {
		content, err = m.ReadFile(in.call.Root, path, maxFileBytes, covers)
	} else {
		err = fmt.Errorf("the capability workspace does not cover %.200q", path)
	}
	if err != nil {
		fmt.Fprintln(in, "workspace-read gave nothing:", err) // The WIT has no room for the reason.
		return "", false
	}
	return in.secrets.Redact(content), true
}

func (in *instance) invoke(alias, params string) (string, error) {
	aliases := in.granted.ToolInvoke.Aliases
	name, ok := aliases[alias]
	switch in.invocations++; {
	case !ok:
		return "", fmt.Errorf("the capability tool_invoke has no alias %.100q; it has %q", alias, slices.Sorted(maps.Keys(aliases)))
	case in.withholds(func(*Capabilities) bool { return false }): // Any tool may write.
		return "", errWithheld
	case in.invocations > maxInvocations:
		return "", fmt.Errorf("a call may invoke at most %d tools", maxInvocations)
	case in.depth+1 >= maxDepth:
		return "", fmt.Errorf("WASM tools may be nested at most %d deep", maxDepth)
	}
	in.leaveCore()
	result := in.call.Invoke(in.ctx, tool.Child{Name: name, RawArguments: params})
	in.acted = in.acted || result.Status == tool.OK || result.Status == tool.Failed
	in.unanswered = in.unanswered || result.Status == tool.OutcomeUnknown
	if result.Status != tool.OK {
		return "", errors.New(result.Text)
	}
	return cmp.Or(string(result.JSON), result.Text), nil
}
