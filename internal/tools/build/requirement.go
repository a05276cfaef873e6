package build

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/tailscale/hujson"

	pb "github.com/toolsidecar/toolsidecar/gen/toolsidecar/v1"
	"github.com/toolsidecar/toolsidecar/internal/tool/text"
)

// Type is what is built: its enum value's name in lower case, without the prefix. Empty means not given.
type Type string

// Language is what it is written in, named as a Type is.
type Language string

// The types.
const (
	WASMTool   Type = "wasm_tool"
	CLIBinary  Type = "cli_binary"
	Library    Type = "library"
	Script     Type = "script"
	WebService Type = "web_service"
)

// The languages.
const (
	Rust       Language = "rust"
	Python     Language = "python"
	TypeScript Language = "typescript"
	JavaScript Language = "javascript"
	Go         Language = "go"
	Bash       Language = "bash"
)

var (
	types     = []Type{WASMTool, CLIBinary, Library, Script, WebService}
	languages = []Language{Rust, Python, TypeScript, JavaScript, Go, Bash}
	synonyms  = map[string]string{"wasm": "wasmtool", "cli": "clibinary", "golang": "go", "ts": "typescript", "js": "javascript", "shell": "bash"}
)

const (
	typePrefix     = "SOFTWARE_TYPE_"
	languagePrefix = "LANGUAGE_"
)

// choose reads a name in any case, with or without its enum's prefix.
func choose[T ~string](name []byte, prefix string, choices []T) (T, error) {
	squeeze := func(s string) string {
		return strings.NewReplacer("_", "", "-", "", " ", "").Replace(strings.ToLower(s))
	}
	want := strings.TrimPrefix(squeeze(string(name)), squeeze(prefix))
	if want == "" || want == "unspecified" {
		return "", nil
	}
	if i := slices.IndexFunc(choices, func(c T) bool { return squeeze(string(c)) == cmp.Or(synonyms[want], want) }); i >= 0 {
		return choices[i], nil
	}
	return "", fmt.Errorf("%q is none of %v", text.Clip(string(name), 100), choices)
}

// UnmarshalText reads "wasm_tool", "WasmTool", "SOFTWARE_TYPE_WASM_TOOL" and the like.
func (t *Type) UnmarshalText(name []byte) (err error) {
	*t, err = choose(name, typePrefix, types)
	return err
}

// UnmarshalText reads "go", "Go" and "LANGUAGE_GO".
func (l *Language) UnmarshalText(name []byte) (err error) {
	*l, err = choose(name, languagePrefix, languages)
	return err
}

// Proto gives the contract's value.
func (t Type) Proto() pb.SoftwareType {
	return pb.SoftwareType(pb.SoftwareType_value[typePrefix+strings.ToUpper(string(t))])
}

// Proto gives the contract's value.
func (l Language) Proto() pb.Language {
	return pb.Language(pb.Language_value[languagePrefix+strings.ToUpper(string(l))])
}

// requirement is what the software must be and do.
type requirement struct {
	Name         string          `json:"name,omitempty"`
	Description  prose           `json:"description,omitempty"`
	Type         Type            `json:"software_type,omitempty"`
	Language     Language        `json:"language,omitempty"`
	Input        prose           `json:"input_spec,omitempty"`
	Output       prose           `json:"output_spec,omitempty"`
	Dependencies []prose         `json:"dependencies,omitempty"`
	Capabilities json.RawMessage `json:"capabilities,omitempty"`
}

// prose is text for a model to read. Any other JSON stands for itself, since models give specs as schemas.
type prose string

const maxProse = 64 << 10

func (p *prose) UnmarshalJSON(data []byte) error {
	var whole literal
	err := whole.UnmarshalJSON(data)
	*p = prose(text.Clip(string(whole), maxProse))
	return err
}

func (r *requirement) proto() *pb.BuildRequirement {
	out := &pb.BuildRequirement{
		Name: r.Name, Description: string(r.Description), SoftwareType: r.Type.Proto(), Language: r.Language.Proto(),
		InputSpec: string(r.Input), OutputSpec: string(r.Output), Capabilities: text.Clip(string(r.Capabilities), maxProse),
	}
	for _, d := range r.Dependencies[:min(len(r.Dependencies), 100)] {
		out.Dependencies = append(out.Dependencies, text.Clip(string(d), 256))
	}
	return out
}

var notInName = regexp.MustCompile(`[^A-Za-z0-9_-]+`)

// safeName makes a name that is fit for a tool, a package and a file.
func safeName(name string) string {
	name = strings.TrimLeft(notInName.ReplaceAllString(name, "_"), "_-0123456789")
	return cmp.Or(strings.TrimRight(text.Head(name, 64), "_-"), "software")
}

// findRequirement reads the last JSON object in a reply that is a requirement, and its examples. What the caller has
// given need not be readable in it.
func findRequirement(reply string, given *arguments) (found *requirement, examples json.RawMessage, _ error) {
	problem := errors.New("it holds no JSON object with a name and a description")
	reply = text.Head(reply, 4*maxProse)
	for at, tries := 0, 0; tries < 200; at, tries = at+1, tries+1 {
		i := strings.IndexByte(reply[at:], '{')
		if i < 0 {
			break
		}
		at += i
		source := balanced(reply[at:])
		var fields map[string]json.RawMessage
		if standard, err := hujson.Standardize([]byte(source)); err != nil || json.Unmarshal(standard, &fields) != nil || fields["name"] == nil || fields["description"] == nil {
			continue
		}
		at += len(source) - 1
		if given.Type != "" {
			delete(fields, "software_type")
		}
		if given.Language != "" {
			delete(fields, "language")
		}
		r := new(requirement)
		kept, _ := json.Marshal(fields) // They were JSON a moment ago.
		if err := json.Unmarshal(kept, r); err != nil {
			problem = err
			continue
		}
		found, examples = r, fields["examples"]
	}
	if found == nil {
		return nil, nil, problem
	}
	return found, examples, nil
}

// balanced gives the text up to the brace that closes its first.
func balanced(s string) string {
	depth, quoted := 0, false
	for i := 0; i < len(s); i++ {
		switch c := s[i]; {
		case quoted && c == '\\':
			i++
		case c == '"':
			quoted = !quoted
		case !quoted && c == '{':
			depth++
		case !quoted && c == '}':
			if depth--; depth == 0 {
				return s[:i+1]
			}
		}
	}
	return ""
}

func isObject(data json.RawMessage) bool { return bytes.HasPrefix(bytes.TrimSpace(data), []byte("{")) }
