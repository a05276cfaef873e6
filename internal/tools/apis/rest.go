package apis

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"strings"

	"github.com/toolsidecar/toolsidecar/internal/guard/egress"
	"github.com/toolsidecar/toolsidecar/internal/parse/document"
	"github.com/toolsidecar/toolsidecar/internal/tool"
	"github.com/toolsidecar/toolsidecar/internal/tools/apis/openapi"
	"github.com/toolsidecar/toolsidecar/internal/tools/remote"
)

func (s *service) listOperations(ctx context.Context) ([]Operation, error) {
	data, err := s.readDocument(ctx)
	if err != nil {
		return nil, err
	}
	doc, err := openapi.Parse(data)
	if err != nil {
		return nil, fmt.Errorf("its document cannot be read: %w", err)
	}
	all, faults := s.operationsOf(doc)
	for _, fault := range faults {
		s.Log.Warn("a path of an API cannot be read", "reason", fault)
	}
	if all == nil {
		return nil, errors.Join(faults...)
	}
	return all, nil
}

func (s *service) readDocument(ctx context.Context) ([]byte, error) {
	if !isWeb(s.OpenAPI) {
		return document.ReadFile(s.path(s.OpenAPI), openapi.MaxBytes)
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, s.OpenAPI, nil)
	if err != nil {
		return nil, fmt.Errorf("openapi is no URL: %w", egress.Cause(err))
	}
	if request.URL.Scheme == s.base.Scheme && egress.Address(request.URL) == egress.Address(s.base) {
		if request.Header, err = s.ownHeaders(ctx); err != nil {
			return nil, awayError{err}
		}
	}
	var data []byte
	response, err := s.Guard.Transport(egress.Trust{Internal: true, Roots: s.roots}).RoundTrip(request) //nolint:bodyclose // ReadBody closes it.
	if err == nil {
		data, err = egress.ReadBody(response, openapi.MaxBytes)
	}
	if err == nil && response.StatusCode != http.StatusOK {
		err = fmt.Errorf("the server answered %s", response.Status)
	}
	if err != nil {
		return nil, awayError{fmt.Errorf("its document cannot be fetched: %w", err)}
	}
	return data, nil
}

func (s *service) operationsOf(doc *openapi.Document) (all []Operation, faults []error) {
	options := openapi.Options{KeyField: s.Idempotency.Field, Reserved: []openapi.Place{{In: openapi.InHeader, Name: s.Idempotency.Header}}}
	for name := range s.Headers {
		options.Reserved = append(options.Reserved, openapi.Place{In: openapi.InHeader, Name: name})
	}
	for name := range s.base.Query() {
		options.Reserved = append(options.Reserved, openapi.Place{In: openapi.InQuery, Name: name})
	}
	entries, faults := doc.Entries()
	for _, e := range entries {
		all = append(all, Operation{
			ID: e.ID, Route: e.Method + " " + e.Path, Summary: e.Summary, short: cmp.Or(e.ID, strings.ToLower(e.Method)+" "+e.Path),
			build: func(name string) (tool.Tool, error) {
				operation, err := doc.Operation(e, options)
				if err != nil {
					return nil, err
				}
				return s.restTool(name, operation)
			},
		})
	}
	return all, faults
}

type restTool struct {
	*service
	operation *openapi.Operation
	described tool.Spec
}

func (s *service) restTool(name string, o *openapi.Operation) (tool.Tool, error) {
	spec, err := s.spec(name, o.Description, o.Schema, o.Method+" "+s.base.Host+s.base.Path+o.Path, o.TakesKey())
	spec.ReadOnly = o.Method == http.MethodGet || o.Method == http.MethodHead || o.Method == http.MethodOptions
	spec.Idempotent = o.Method == http.MethodPut || o.Method == http.MethodDelete
	return &restTool{s, o, spec}, err
}

func (t *restTool) Spec() tool.Spec { return t.described }

// Aliases implements tool.Aliased, for a model that knows the service's own names.
func (t *restTool) Aliases() tool.Aliases { return tool.Aliases{KeyAliases: t.operation.Renamed} }

func (t *restTool) request(call *tool.Call) (remote.Request, error) {
	header, err := t.headers(call.Session.Credentials)
	if err != nil {
		return remote.Request{}, err
	}
	r, err := t.operation.Request(t.base, call.Arguments, randomShaped(call))
	if err != nil {
		return r, tool.Invalid("%v.", err)
	}
	r.Header.Set("Accept", "application/json, */*;q=0.8")
	r.Header.Set("User-Agent", "toolsidecar/"+tool.Version)
	maps.Copy(r.Header, header)
	egress.DropTransportHeaders(r.Header)
	t.addKey(r.Header, call, t.operation.TakesKey())
	r.Roots, r.OAuth = t.roots, t.oauth
	return r, nil
}

// Inspect refuses what cannot be sent, so that nobody is asked to approve it.
func (t *restTool) Inspect(call *tool.Call) (tool.Traits, error) {
	_, err := t.request(call)
	return tool.Traits{}, err
}

// Preview implements tool.Previewer.
func (t *restTool) Preview(_ context.Context, call *tool.Call) tool.Preview {
	return tool.Preview{Text: func() string {
		r, err := t.request(call)
		if err != nil {
			return ""
		}
		return r.Method + " " + r.URL.Scheme + "://" + r.URL.Host + r.URL.EscapedPath()
	}}
}

func (t *restTool) Run(ctx context.Context, call *tool.Call) (tool.Output, error) {
	request, err := t.request(call)
	if err != nil {
		return tool.Output{}, err
	}
	response, err := t.web.Send(ctx, call, request)
	return present(response, request.Method, err == nil), err
}

// present gives the body, and with it what only the status or a header says: that the work is not done, or where more is.
func present(r remote.Response, method string, succeeded bool) tool.Output {
	out := tool.Output{Text: r.Text, JSON: r.JSON}
	if !succeeded {
		return out
	}
	if contentType := r.Header["Content-Type"]; r.Binary != nil {
		kind := "resource"
		if strings.HasPrefix(contentType, "image/") {
			kind = "image"
		}
		out.Content = []tool.Part{{Type: kind, MIMEType: contentType, Data: r.Binary}}
	}
	notes := []string{fmt.Sprintf("HTTP %d %s", r.Status, http.StatusText(r.Status))}
	names := []string{"Location", "Link"}
	if method == http.MethodHead || method == http.MethodOptions {
		names = append(names, "Allow", "Content-Type", "Content-Length", "Last-Modified", "Etag")
	}
	for _, name := range names {
		if value := r.Header[name]; value != "" {
			notes = append(notes, name+": "+value)
		}
	}
	body := cmp.Or(out.Text, string(out.JSON))
	if len(notes) > 1 || body == "" || r.Status != http.StatusOK && r.Status != http.StatusCreated {
		out.Text = strings.TrimPrefix(body+"\n["+strings.Join(notes, "; ")+"]", "\n")
	}
	return out
}
