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
	"slices"
	"strconv"
	"strings"
)

// The media types of forms.
const (
	URLEncoded = "application/x-www-form-urlencoded"
	Multipart  = "multipart/form-data"
)

// EncodeBody writes a JSON value as a Content-Type says, and gives the type to send. A string is sent as it is.
// With no type, anything else is sent as JSON.
func EncodeBody(contentType string, value json.RawMessage) (_ string, body []byte, err error) {
	if value[0] == '"' {
		var text string
		err := json.Unmarshal(value, &text)
		return contentType, []byte(text), err
	}
	switch mediaType, _, _ := mime.ParseMediaType(contentType); { // A malformed one says nothing.
	case mediaType == URLEncoded, mediaType == Multipart:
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
	case strings.HasSuffix(mediaType, "/xml"), strings.HasSuffix(mediaType, "+xml"):
		return "", nil, fmt.Errorf("%s takes the document as a string", mediaType)
	}
	var compact bytes.Buffer
	err = json.Compact(&compact, value)
	return cmp.Or(contentType, "application/json"), compact.Bytes(), err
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
	for i, f := range fields {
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
