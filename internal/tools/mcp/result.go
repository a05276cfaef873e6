package mcp

import (
	"cmp"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/toolsidecar/toolsidecar/internal/tool"
)

type callResult struct {
	ResultType string         `json:"resultType"`
	Content    []content      `json:"content"`
	Structured jsontext.Value `json:"structuredContent"`
	IsError    bool           `json:"isError"`
	// RequestState and InputRequests come with the type "input_required".
	RequestState  string `json:"requestState"`
	InputRequests map[string]struct {
		Method string `json:"method"`
	} `json:"inputRequests"`
}

type content struct {
	Type     string   `json:"type,omitzero"`
	Text     string   `json:"text,omitzero"`
	Data     string   `json:"data,omitzero"`
	Blob     string   `json:"blob,omitzero"`
	MIMEType string   `json:"mimeType,omitzero"`
	URI      string   `json:"uri,omitzero"`
	Name     string   `json:"name,omitzero"`
	Resource *content `json:"resource,omitzero"`
	// Description is a link's. Rest has the members of a type that is not known.
	Description string         `json:"description,omitzero"`
	Rest        jsontext.Value `json:",embed"`
}

func (r *callResult) output() (out tool.Output, _ error) {
	var lines []string
	for _, c := range r.Content {
		if c.Type == "text" {
			lines = append(lines, c.Text)
			continue
		}
		part, line := c.part()
		out.Content, lines = append(out.Content, part), append(lines, line)
	}
	out.Text = strings.Join(lines, "\n")
	if r.IsError {
		if e := markedFailure(r.Structured); e != nil {
			e.Message = cmp.Or(e.Message, out.Text, "it gave no reason")
			return tool.Output{}, e
		}
	}
	if len(r.Structured) > 0 && r.Structured.Kind() != 'n' {
		if out.JSON = json.RawMessage(r.Structured); out.Text != "" && !r.saysAll(out.Text) {
			out.Text += "\n" + string(out.JSON)
		}
	}
	if !r.IsError {
		return out, nil
	}
	return tool.Output{Content: out.Content}, tool.Answerf(tool.ExecutionError, tool.CodeToolError, "%s", cmp.Or(out.Text, string(out.JSON), "it gave no reason"))
}

// A string of minQuoted bytes is in the text by no accident. maxQuoted of them are looked for there.
const minQuoted, maxQuoted = 16, 64

// saysAll reports whether the content holds each name and value of the structured content. Servers write
// them there as JSON with or without words around it, a list as one block for each item, and a string as it is.
func (r *callResult) saysAll(text string) bool {
	said := map[string]int{}
	for _, c := range r.Content {
		atoms := jsonAtoms(string(encode(c)))
		if jsontext.Value(c.Text).IsValid(lenient) {
			atoms = append(atoms, jsonAtoms(c.Text)...)
		} else if start := strings.IndexAny(c.Text, "{["); start >= 0 {
			atoms = append(atoms, jsonAtoms(c.Text[start:])...)
		}
		for _, atom := range atoms {
			said[atom]++
		}
	}
	atoms := jsonAtoms(string(r.Structured))
	// Servers wrap what is no object, as in {"result": 5}.
	var members map[string]jsontext.Value
	if json.Unmarshal(r.Structured, &members) == nil && len(members) == 1 && len(atoms) > 1 {
		atoms = atoms[1:]
	}
	quoted := 0
	for _, atom := range atoms {
		if said[atom]--; said[atom] >= 0 {
			continue
		}
		if quoted++; len(atom) < minQuoted || quoted > maxQuoted || !strings.Contains(text, atom) {
			return false
		}
	}
	return true
}

// jsonAtoms lists the names and scalars of the JSON that a text starts with.
func jsonAtoms(text string) (atoms []string) {
	for dec := jsontext.NewDecoder(strings.NewReader(text), lenient); ; {
		token, err := dec.ReadToken()
		switch kind := token.Kind(); {
		case err != nil:
			return atoms
		case kind == '0':
			atoms = append(atoms, strings.TrimSuffix(token.String(), ".0"))
		case !strings.ContainsRune("{}[]", rune(kind)):
			atoms = append(atoms, token.String())
		}
	}
}

// part gives content that is not plain text, and what stands for it in the text.
func (c content) part() (tool.Part, string) {
	kind := c.Type
	if c.Resource != nil {
		c = *c.Resource
	}
	data, err := base64.StdEncoding.DecodeString(cmp.Or(c.Data, c.Blob))
	found := http.DetectContentType(data)
	if strings.HasPrefix(found, "image/") {
		c.MIMEType = found
	}
	part := tool.Part{Type: kind, MIMEType: c.MIMEType, Data: data, Text: cmp.Or(c.Text, c.Name), URI: c.URI}
	label := strings.Join(strings.Fields(kind+" "+c.URI+" "+c.MIMEType), " ")
	shown := strings.TrimSuffix(part.Text+"\n"+c.Description, "\n")
	switch {
	case !slices.Contains([]string{"image", "audio", "resource", "resource_link"}, kind) && len(data) == 0:
		return part, "[" + label + "]\n" + string(encode(c))
	case err != nil:
		part.Data = nil
		return part, fmt.Sprintf("[%s, whose data is not base64]", label)
	case len(data) > 0 && (kind == "resource" || c.MIMEType == "image/svg+xml") && utf8.Valid(data) && strings.HasPrefix(found, "text/"):
		shown = string(data)
	case len(data) > 0:
		return part, fmt.Sprintf("[%s, %d bytes]", label, len(data))
	}
	return part, strings.TrimSuffix("["+label+"]\n"+shown, "\n")
}
