package remote

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"maps"
	"mime"
	"mime/multipart"
	"net/textproto"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/text/encoding/htmlindex"
)

// The media types of forms.
const (
	URLEncoded = "application/x-www-form-urlencoded"
	Multipart  = "multipart/form-data"
)

// EncodeBody writes a JSON value as a Content-Type says, and gives the type to send. A string is the document
// itself, unless it is a JSON object for a form. With no type, anything else is sent as JSON.
func EncodeBody(contentType string, value json.RawMessage) (_ string, body []byte, err error) {
	mediaType, params, _ := mime.ParseMediaType(contentType) // A malformed one says nothing.
	isForm := mediaType == URLEncoded || mediaType == Multipart
	var text string
	isText := json.Unmarshal(value, &text) == nil
	if isText && isForm && strings.HasPrefix(text, "{") && json.Valid([]byte(text)) {
		value, isText = json.RawMessage(text), false
	}
	switch {
	case isText:
	case isForm:
		var members map[string]any
		dec := json.NewDecoder(bytes.NewReader(value))
		if dec.UseNumber(); dec.Decode(&members) != nil {
			return "", nil, fmt.Errorf("%s takes an object of fields", mediaType)
		}
		var fields []Field
		for _, name := range slices.Sorted(maps.Keys(members)) {
			fields = append(fields, Flatten(name, members[name], false)...)
		}
		return EncodeForm(contentType, fields)
	case takesJSON.MatchString(mediaType):
		text, err = jsonText(mediaType, value)
		contentType = cmp.Or(contentType, "application/json")
	default:
		err = fmt.Errorf("%s takes the document as a string", mediaType)
	}
	if err == nil {
		text, err = inCharset(params["charset"], text)
	}
	return contentType, []byte(text), err
}

var (
	// takesJSON matches the media types of which JSON is a document, and those that say nothing.
	takesJSON = regexp.MustCompile(`^$|json|yaml|javascript|^text/plain$|^application/octet-stream$`)
	jsonLines = regexp.MustCompile(`ndjson|jsonl|json-lines`)
)

// jsonText compacts a value. As JSON Lines, each item of a list is a line.
func jsonText(mediaType string, value json.RawMessage) (string, error) {
	items, ending := []json.RawMessage{value}, ""
	if jsonLines.MatchString(mediaType) {
		ending = "\n"
		var list []json.RawMessage
		if json.Unmarshal(value, &list) == nil {
			items = list
		}
	}
	var out bytes.Buffer
	for _, item := range items {
		if err := json.Compact(&out, item); err != nil {
			return "", err
		}
		out.WriteString(ending)
	}
	return out.String(), nil
}

// inCharset encodes a text. It stays UTF-8 if the charset is not known.
func inCharset(name, text string) (string, error) {
	named, _ := htmlindex.Get(name)
	if named == nil {
		return text, nil
	}
	encoded, err := named.NewEncoder().String(text)
	if err != nil {
		return "", fmt.Errorf("the charset %s lacks one of its characters", name)
	}
	return encoded, nil
}

// A Field is one value of a form. FileName and ContentType count only in multipart.
type Field struct{ Name, Value, FileName, ContentType string }

// Flatten gives the fields of a decoded JSON value, with names such as a[b][0]. The scalars of a list
// repeat its name, unless indexed. A null is left out.
func Flatten(name string, value any, indexed bool) (fields []Field) {
	switch value := value.(type) {
	case nil:
	case map[string]any:
		for _, key := range slices.Sorted(maps.Keys(value)) {
			fields = append(fields, Flatten(name+"["+key+"]", value[key], true)...)
		}
	case []any:
		for i, item := range value {
			itemName := name + "[" + strconv.Itoa(i) + "]"
			switch item.(type) {
			case map[string]any, []any:
			default:
				if !indexed {
					itemName = name
				}
			}
			fields = append(fields, Flatten(itemName, item, true)...)
		}
	default:
		fields = []Field{{Name: name, Value: fmt.Sprint(value)}}
	}
	return fields
}

// EncodeForm writes fields as either kind of form. The same fields give the same bytes, so that a service
// knows a repeat for one.
func EncodeForm(contentType string, fields []Field) (_ string, body []byte, err error) {
	mediaType, params, _ := mime.ParseMediaType(contentType) // The caller has read it.
	pairs := make([]string, len(fields))
	fields = slices.Clone(fields)
	for i := range fields {
		f := &fields[i]
		if f.FileName == "" {
			f.Value, err = inCharset(params["charset"], f.Value)
		}
		if err == nil {
			f.Name, err = inCharset(params["charset"], f.Name)
		}
		if err != nil {
			return "", nil, err
		}
		pairs[i] = url.QueryEscape(f.Name) + "=" + url.QueryEscape(f.Value)
	}
	encoded := []byte(strings.Join(pairs, "&"))
	if mediaType == URLEncoded {
		return contentType, encoded, nil
	}
	var buffer bytes.Buffer
	w := multipart.NewWriter(&buffer)
	if err := w.SetBoundary(cmp.Or(params["boundary"], fmt.Sprintf("%.20x", sha256.Sum256(encoded)))); err != nil {
		return "", nil, err
	}
	// This is how browsers keep a name inside its quotes.
	quoted := strings.NewReplacer(`"`, "%22", "\r", "%0D", "\n", "%0A", `\`, `\\`).Replace
	for _, f := range fields {
		if strings.Contains(f.Value, "--"+w.Boundary()) {
			return "", nil, fmt.Errorf("the field %q holds the boundary; leave the boundary out of the Content-Type", f.Name)
		}
		header, disposition := textproto.MIMEHeader{}, `form-data; name="`+quoted(f.Name)+`"`
		if f.FileName != "" {
			disposition += `; filename="` + quoted(f.FileName) + `"`
		}
		if header.Set("Content-Disposition", disposition); f.ContentType != "" {
			header.Set("Content-Type", f.ContentType)
		}
		part, _ := w.CreatePart(header) // A buffer takes every write.
		_, _ = part.Write([]byte(f.Value))
	}
	err = w.Close()
	return w.FormDataContentType(), buffer.Bytes(), err
}
