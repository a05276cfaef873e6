package sidecartest

import (
	"encoding/binary"
	"maps"
	"slices"
	"strings"
)

// A Sketch is a WASM tool written byte by byte, for what no compiler would produce. Its execute runs Code,
// which must leave an address. At 32 stands a response whose output is the description.
type Sketch struct {
	Code, Start, Schema, Description string
	// Imports holds "MODULE NAME" of functions that take and give nothing.
	Imports []string
	Pages   byte
	// Without names an export to leave out.
	Without string
}

// Bytes gives the module.
func (s Sketch) Bytes() []byte {
	number := func(n int) string { return string(binary.AppendUvarint(nil, uint64(n))) }
	sized := func(s string) string { return number(len(s)) + s }
	section := func(id string, items ...string) string { return id + sized(number(len(items))+strings.Join(items, "")) }
	or := func(s, otherwise string) string { return map[bool]string{true: otherwise, false: s}[s == ""] }
	var imports, exports []string
	for _, name := range s.Imports {
		from, name, _ := strings.Cut(name, " ")
		imports = append(imports, sized(from)+sized(name)+"\x00\x03")
	}
	const prefix = "toolsidecar:sandbox/tool@0.1.0#"
	all := map[string]string{"memory": "\x02\x00"}
	for i, name := range []string{prefix + "execute", prefix + "schema", prefix + "description", "cabi_realloc"} {
		all[name] = "\x00" + number(len(imports)+i)
	}
	for _, name := range slices.Sorted(maps.Keys(all)) {
		if strings.TrimPrefix(name, prefix) != s.Without {
			exports = append(exports, sized(name)+all[name])
		}
	}
	schema, description := or(s.Schema, `{"type":"object"}`), or(s.Description, "sketch")
	data := make([]byte, 64)
	for i, word := range []int{64, len(schema), 64 + len(schema), len(description), 8: 1, 64 + len(schema), len(description)} {
		binary.LittleEndian.PutUint32(data[4*i:], uint32(word))
	}
	body := func(code string) string { return sized("\x00" + code + "\x0b") }
	return []byte("\x00asm\x01\x00\x00\x00" +
		section("\x01", "\x60\x05\x7f\x7f\x7f\x7f\x7f\x01\x7f", "\x60\x00\x01\x7f", "\x60\x04\x7f\x7f\x7f\x7f\x01\x7f", "\x60\x00\x00") +
		section("\x02", imports...) + section("\x03", "\x00", "\x01", "\x01", "\x02", "\x03") + section("\x04", "\x70\x00\x00") +
		section("\x05", "\x00"+number(int(max(s.Pages, 1)))) + section("\x07", exports...) + "\x08" + sized(number(len(imports)+4)) +
		section("\x0a", body(or(s.Code, "\x41\x20")), body("\x41\x00"), body("\x41\x08"), body("\x41\x80\x80\x02"), body(s.Start)) +
		section("\x0b", "\x00\x41\x00\x0b"+sized(string(data)+schema+description)))
}
