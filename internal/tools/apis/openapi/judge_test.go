package openapi_test

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"mime"
	"net/http"
	"net/url"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/getkin/kin-openapi/openapi3"
	"github.com/getkin/kin-openapi/openapi3filter"
	"github.com/getkin/kin-openapi/routers"

	"github.com/toolsidecar/toolsidecar/internal/parse/arguments"
	"github.com/toolsidecar/toolsidecar/internal/tools/apis/openapi"
)

var documents = flag.String("documents", "", "a file that lists OpenAPI 3 documents to judge, one path in a line")

// judge has another implementation check a request against the document.
func judge(ctx context.Context, spec *openapi3.T, e openapi.Entry, o *openapi.Operation, given json.RawMessage) (err error) {
	defer func() {
		if p := recover(); p != nil {
			err = fmt.Errorf("the judge panicked: %v", p)
		}
	}()
	r, err := o.Request(base, given, "")
	if err != nil {
		return err
	}
	request, err := http.NewRequestWithContext(ctx, r.Method, r.URL.String(), bytes.NewReader(r.Body))
	if err != nil {
		return err
	}
	request.Header = r.Header
	// It reads no body of a type that it does not know.
	if mediaType, _, err := mime.ParseMediaType(r.Header.Get("Content-Type")); err == nil && openapi3filter.RegisteredBodyDecoder(mediaType) == nil && strings.HasSuffix(mediaType, "json") {
		openapi3filter.RegisterBodyDecoder(mediaType, openapi3filter.JSONBodyDecoder)
	}
	template, _, _ := strings.Cut(o.Path, "?")
	variable := regexp.MustCompile(`\{([^{}/]+)\}`)
	literals := variable.Split(template, -1)
	for i := range literals {
		literals[i] = regexp.QuoteMeta((&url.URL{Path: literals[i]}).EscapedPath())
	}
	found, values := regexp.MustCompile("^/v1"+strings.Join(literals, "([^/]+)")+"$").FindStringSubmatch(r.URL.EscapedPath()), map[string]string{}
	if found == nil {
		return fmt.Errorf("the path %s is not the operation's", r.URL.EscapedPath())
	}
	for i, name := range variable.FindAllStringSubmatch(template, -1) {
		values[name[1]], _ = url.PathUnescape(found[i+1])
	}
	item := spec.Paths.Value(e.Path)
	route := &routers.Route{Spec: spec, Path: e.Path, PathItem: item, Method: e.Method, Operation: item.GetOperation(e.Method)}
	typeFormFields(route.Operation)
	options := &openapi3filter.Options{AuthenticationFunc: openapi3filter.NoopAuthenticationFunc, SkipSettingDefaults: true, MultiError: true}
	err = openapi3filter.ValidateRequest(ctx, &openapi3filter.RequestValidationInput{Request: request, PathParams: values, Route: route, Options: options})
	faults, _ := errors.AsType[openapi3.MultiError](err)
	for _, fault := range faults {
		// What the model may not set is the config's to add.
		if e, ok := errors.AsType[*openapi3filter.RequestError](fault); !ok || e.Parameter == nil || !errors.Is(e.Err, openapi3filter.ErrInvalidRequired) ||
			!o.IsReserved(openapi.Place{In: e.Parameter.In, Name: e.Parameter.Name}) {
			return fault
		}
	}
	return nil
}

// typeFormFields says that a form's field with no type is text, since the judge would read none.
func typeFormFields(o *openapi3.Operation) {
	if o.RequestBody == nil {
		return
	}
	if form := o.RequestBody.Value.Content["application/x-www-form-urlencoded"]; form != nil && form.Schema != nil {
		for _, field := range form.Schema.Value.Properties {
			if s := cmp.Or(field.Value.Items, field).Value; s.Type == nil && s.AnyOf == nil && s.OneOf == nil && s.AllOf == nil {
				s.Type = &openapi3.Types{"string"}
			}
		}
	}
}

// verdict tries a call with every argument, and then with the required ones.
func verdict(ctx context.Context, spec *openapi3.T, doc *openapi.Document, e openapi.Entry) (string, error) {
	o, err := doc.Operation(e, openapi.Options{})
	if err != nil {
		return "refused", err
	}
	mended, _ := arguments.MendSchema(o.Schema)
	schema := arguments.NewSchema(mended)
	var top object
	dec := json.NewDecoder(bytes.NewReader(mended))
	if dec.UseNumber(); schema.Err() != nil || dec.Decode(&top) != nil {
		return "rejected", schema.Err()
	}
	defs, _ := top["$defs"].(object)
	var first error
	for _, g := range []sampler{{defs, 2, 0}, {defs, 1, 0}, {defs, 2, 1}, {defs, 0, 0}, {defs, 0, 1}} {
		raw, _ := json.Marshal(g.value(top, 0))
		given, _, invalid := schema.ReadWith(string(raw), arguments.Options{RefuseUnknown: true})
		if invalid != nil {
			err = fmt.Errorf("the sample does not fit: %w", invalid)
		} else if err = judge(ctx, spec, e, o, given); err == nil && g.deep > 0 {
			return "accepted", nil
		} else if err == nil {
			return "accepted with required arguments", first
		}
		first = cmp.Or(first, err)
	}
	return "rejected", err
}

// With -documents and -v, this measures the share of operations that are usable.
func TestAnotherImplementationAcceptsOurRequests(t *testing.T) {
	paths := []string{"testdata/shop.yaml"}
	if *documents != "" {
		list, err := os.ReadFile(*documents)
		must(t, err)
		paths = strings.Split(strings.TrimSpace(string(list)), "\n")
	}
	total := map[string]int{}
	for _, path := range paths {
		data, err := os.ReadFile(path)
		must(t, err)
		doc, err := openapi.Parse(data)
		must(t, err)
		spec, unread := openapi3.NewLoader().LoadFromData(data)
		entries, _ := doc.Entries()
		counts := map[string]int{}
		for _, e := range entries {
			word, why := "unjudged", unread
			if unread == nil {
				word, why = verdict(t.Context(), spec, doc, e)
			}
			counts[word]++
			if total[word]++; why != nil {
				t.Logf("%s: %s %s %s: %.300q", word, path, e.Method, e.Path, why)
			}
		}
		t.Log(path, counts)
	}
	t.Log("in all:", total)
	usable := total["accepted"] + total["accepted with required arguments"]
	if others := total["refused"] + total["rejected"]; usable == 0 || others*99 > usable {
		t.Errorf("%d operations are usable, and %d are not", usable, others)
	}
}
