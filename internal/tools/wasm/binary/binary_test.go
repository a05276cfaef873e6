package binary_test

import (
	"bytes"
	"strings"
	"testing"

	"github.com/tetratelabs/wazero"

	"github.com/toolsidecar/toolsidecar/internal/tools/wasm/binary"
)

const (
	componentHeader = "\x00asm\x0d\x00\x01\x00"
	// module exports "f", which fills no memory in a loop that ends at once.
	module = "\x00asm\x01\x00\x00\x00" + "\x01\x04\x01\x60\x00\x00" + "\x03\x02\x01\x00" + "\x04\x04\x01\x70\x00\x01" + "\x05\x03\x01\x00\x01" +
		"\x07\x05\x01\x01f\x00\x00" + "\x09\x07\x01\x00\x41\x00\x0b\x01\x00" +
		"\x0a\x10\x01\x0e\x00\x03\x40\x41\x00\x41\x00\x41\x00\xfc\x0b\x00\x0b\x0b" + "\x0b\x07\x01\x00\x41\x00\x0b\x01x"
)

func section(id byte, content string) string {
	return string([]byte{id, byte(len(content)) | 0x80, byte(len(content) >> 7)}) + content
}

func isF(export string) bool { return export == "f" }

func TestCoreModuleIsFoundByItsExport(t *testing.T) {
	other := strings.Replace(module, "\x01f", "\x01g", 1)
	core, err := binary.Core([]byte(componentHeader+section(1, other)+section(4, componentHeader+section(1, module))), isF)
	if err != nil || string(core) != module {
		t.Errorf("got %q, %v", core, err)
	}
	deep := componentHeader
	for range 10 {
		deep = componentHeader + section(4, deep)
	}
	for file, word := range map[string]string{
		componentHeader + section(1, module) + section(1, module): "2 modules",
		componentHeader + section(1, module)[:20]:                 "cut off",
		"\x00asm\x02\x00\x00\x00":                                 "version",
		deep:                                                      "nested",
	} {
		if _, err := binary.Core([]byte(file), isF); err == nil || !strings.Contains(err.Error(), word) {
			t.Errorf("got %v, want an error with %q", err, word)
		}
	}
}

func TestLengthThatIsALieIsRefused(t *testing.T) {
	const huge = "\xff\xff\xff\xff\x0f"
	for _, lie := range []string{
		section(1, huge), section(1, "\x01\x60"+huge), section(4, "\x01\x70\x00"+huge), section(9, "\x01\x01\x00"+huge),
		section(10, "\x01\x08\x01"+huge+"\x7f\x0b"), section(11, "\x01\x01"+huge),
	} {
		if _, err := binary.Confine([]byte(module[:8] + section(5, "\x01\x00\x01") + lie)); err == nil {
			t.Errorf("%q was taken", lie)
		}
	}
}

// FuzzRead checks that no file makes the reader panic, and that what it passes is safe to give the
// runtime's decoder and validator.
func FuzzRead(f *testing.F) {
	f.Add([]byte(module))
	f.Add([]byte(module + section(0, "\x04name"+section(1, "\x01\x00\x01f"))))
	f.Add([]byte(componentHeader + section(0, "\x01x") + section(4, componentHeader+section(1, module))))
	f.Fuzz(func(t *testing.T, file []byte) {
		core, err := binary.Core(file, isF)
		if err != nil {
			return
		}
		if !bytes.Contains(file, core) {
			t.Fatal("the module is no part of the file")
		}
		confined, err := binary.Confine(core)
		if err == nil {
			runtime := wazero.NewRuntimeWithConfig(t.Context(), wazero.NewRuntimeConfigInterpreter())
			defer runtime.Close(t.Context())
			_, err = runtime.CompileModule(t.Context(), confined)
		}
		if err != nil && string(core) == module {
			t.Fatal(err)
		}
	})
}
