// Package document reads YAML and JSON files as people save them, strictly, and reports each
// mistake with its line and column.
//
// Struct fields are named by their yaml tags; ",inline" embeds a struct. A type can read itself
// from a scalar with encoding.TextUnmarshaler, and check itself with a method Validate() error.
// A key with no value keeps its default, unless its field is tagged empty:"refused".
package document

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"reflect"
	"regexp"
	"unicode/utf8"

	"go.yaml.in/yaml/v3"

	"github.com/toolsidecar/toolsidecar/internal/tool/text"
)

// MaxBytes is the size of the largest file that is read.
const MaxBytes = 4 << 20

// Foreign is implemented by a struct that other programs read too.
type Foreign interface {
	// ForeignKey reports whether an unknown key is another program's, and so only worth a warning.
	// nearMiss says that the key is a slip of the finger away from a valid one.
	ForeignKey(key string, nearMiss bool) bool
}

// Separable is implemented by a struct whose mistakes need not keep the rest of the file from being used.
type Separable interface {
	// Unusable is given the struct's mistakes, which the file then reports only as warnings.
	Unusable(why error)
}

// tomlLine matches a table's header or an assignment.
var tomlLine = regexp.MustCompile(`(?m)^(\[\[?[\w."-]+\]\]?|[\w.-]+ *= *["'\[{\w].*)$`)

// Load reads a file into v, a pointer to a struct that holds the defaults.
func Load(path string, v any) (warnings []string, err error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	data, err := io.ReadAll(io.LimitReader(f, MaxBytes+1))
	if err != nil {
		return nil, err
	}
	return Decode(path, data, v)
}

// ReadFile reads a plain file of at most limit bytes.
func ReadFile(path string, limit int64) ([]byte, error) {
	// Opening a named pipe would wait for a writer.
	if info, err := os.Stat(path); err == nil && (!info.Mode().IsRegular() || info.Size() > limit) {
		return nil, fmt.Errorf("%s is not a file of at most %d MiB", path, limit>>20)
	}
	return os.ReadFile(path)
}

// Decode is Load for bytes in hand. The name starts each message.
func Decode(name string, data []byte, v any) (warnings []string, err error) {
	if len(data) > MaxBytes {
		return nil, fmt.Errorf("%s: the file is larger than the limit of %d MiB", name, MaxBytes>>20)
	}
	data, err = toUTF8(data)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", name, err)
	}
	root, err := parse(name, data)
	if (err != nil || root != nil && root.Kind != yaml.MappingNode) && tomlLine.Match(data) {
		return nil, fmt.Errorf("%s: this is a TOML file, and the sidecar reads YAML and JSON; write a table such as "+
			"[mcp_servers.NAME] as mcpServers: {NAME: {command: ..., args: [...]}}", name)
	}
	if err != nil || root == nil {
		return nil, err
	}
	d := decoder{name: name}
	d.value(root, reflect.ValueOf(v).Elem(), "")
	return d.warnings, errors.Join(d.errs...)
}

func toUTF8(data []byte) ([]byte, error) {
	data = bytes.TrimLeft(text.DecodeBOM(data), "\uFEFF") // Some editors add a second one.
	data = bytes.TrimRight(data, "\x1a")                  // The end-of-file mark of old Windows programs.
	data = bytes.ReplaceAll(bytes.ReplaceAll(data, []byte("\r\n"), []byte("\n")), []byte("\r"), []byte("\n"))
	for i, line := range bytes.Split(data, []byte("\n")) {
		if !utf8.Valid(line) || bytes.IndexByte(line, 0) >= 0 {
			return nil, fmt.Errorf("line %d is neither UTF-8 nor UTF-16 with a byte order mark; save the file as UTF-8", i+1)
		}
	}
	return data, nil
}

// parse returns nil for a file with nothing in it.
func parse(name string, data []byte) (*yaml.Node, error) {
	root, jsonErr := parseJSON(data)
	if jsonErr == nil {
		return root, nil
	}
	// YAML would read a JSON comment as part of a key, so a file named as JSON stays JSON.
	if namedJSON(name) && len(bytes.TrimSpace(data)) > 0 {
		return nil, fmt.Errorf("%s: %w%s", name, jsonErr, pasteHint(data))
	}
	dec := yaml.NewDecoder(bytes.NewReader(data))
	for {
		var doc yaml.Node
		switch err := dec.Decode(&doc); {
		case errors.Is(err, io.EOF):
			return root, nil
		case err != nil:
			return nil, fmt.Errorf("%s: %w%s", name, err, hint(data))
		case len(doc.Content) == 0 || doc.Content[0].ShortTag() == "!!null":
		case root != nil:
			return nil, fmt.Errorf("%s:%d: a second YAML document starts here; join the two", name, doc.Line)
		default:
			root = doc.Content[0]
		}
	}
}

// hint names the likely cause of a syntax error in YAML, where that cannot be seen in an editor.
func hint(data []byte) string {
	if bytes.Contains(data, []byte("\n\t")) {
		return " (YAML is indented with spaces, and this file has tabs)"
	}
	return pasteHint(data)
}

func pasteHint(data []byte) string {
	switch {
	case bytes.HasPrefix(bytes.TrimSpace(data), []byte("```")):
		return " (the file starts with a Markdown fence; take the ``` lines out)"
	case bytes.Contains(data, []byte("\u00a0")):
		return " (the file has no-break spaces, as text from a web page does; replace them with plain ones)"
	}
	return ""
}
