package remote

import (
	"cmp"
	"crypto/sha256"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/google/uuid"
	"golang.org/x/net/http/httpguts"
	"golang.org/x/oauth2/clientcredentials"

	"github.com/toolsidecar/toolsidecar/internal/guard/egress"
	"github.com/toolsidecar/toolsidecar/internal/guard/secret"
	"github.com/toolsidecar/toolsidecar/internal/parse/arguments"
	"github.com/toolsidecar/toolsidecar/internal/tool"
	"github.com/toolsidecar/toolsidecar/internal/tool/text"
)

const (
	maxURLBytes    = 64 << 10
	maxHeaderBytes = 64 << 10
	maxBundleBytes = 4 << 20
)

// A plan is a request that is ready to send but for an OAuth token, with the checks on its response.
// Making one sends nothing.
type plan struct {
	*args
	method string
	// reads and idempotent follow the method, unless the operator has said otherwise of the tool.
	reads, idempotent bool
	url               *url.URL
	header            http.Header
	body              []byte
	trust             egress.Trust
	// configured says that trust is the operator's word on this origin, and holds for no other.
	configured bool
	oauth      *clientcredentials.Config
	// secrets is the call's masker. Credentials that are derived or fetched are added to it.
	secrets tool.Secrets
	// named holds the secrets that a call may name: the operator's and its session's.
	named *secret.Set

	schema       *arguments.Schema
	signatureKey string
}

func (t *trigger) plan(call *tool.Call, a *args) (p *plan, err error) {
	p = &plan{args: a, method: cmp.Or(a.Method, http.MethodPost), secrets: call.Secrets, named: t.Secrets.With(call.Session.Credentials)}
	p.reads, p.idempotent = isRead(p.method), p.method != http.MethodPost && p.method != http.MethodPatch
	if p.url, err = t.target(p, "url", a.URL); err != nil {
		return nil, err
	}
	addQuery(p.url, a.query())
	p.trust.SkipVerify = a.VerifySSL != nil && !*a.VerifySSL
	if a.CABundlePath != "" {
		if p.trust.Roots, err = readBundle(call.Root, a.CABundlePath); err != nil {
			return nil, err
		}
	}
	if err := p.setHeadersAndBody(); err != nil {
		return nil, err
	}
	p.setIdempotencyKey(call)
	if err := t.authorize(p); err != nil {
		return nil, err
	}
	if size := len(p.url.String()); size > maxURLBytes {
		return nil, invalidURL("The URL has %d bytes with its params, and the limit is %d KiB. Send the data in the body.", size, maxURLBytes>>10)
	}
	return p, t.planChecks(p)
}

func isRead(method string) bool {
	return method == http.MethodGet || method == http.MethodHead || method == http.MethodOptions
}

// bind keeps a grant from outlasting a change to the CA bundle, which a model can rewrite.
func (p *plan) bind() string {
	if p.trust.Roots == nil {
		return ""
	}
	return fmt.Sprintf("%x", sha256.Sum256(p.trust.Roots))
}

func invalidURL(format string, args ...any) *tool.Error {
	return tool.Answerf(tool.InvalidParameters, tool.CodeInvalidURL, format, args...)
}

// target reads a URL that the plan will contact, and judges it as far as can be done with no look-up.
func (t *trigger) target(p *plan, field, raw string) (*url.URL, error) {
	u, err := url.Parse(strings.TrimSpace(raw))
	switch {
	case err != nil:
		return nil, invalidURL("%s is not a URL: %v.", field, errors.Unwrap(err))
	case u.Scheme != "http" && u.Scheme != "https" || u.Hostname() == "":
		return nil, invalidURL("%s must start with http:// or https:// and a host.", field)
	}
	u.RawQuery = egress.EscapeQuery(u.RawQuery)
	address := egress.Address(u)
	p.trust.Internal = p.trust.Internal || p.AllowInternal && !t.Guard.Lists(address)
	err = t.Guard.Check(address, p.AllowInternal)
	if blocked, ok := errors.AsType[*egress.BlockedError](err); ok {
		return nil, refusedByGuard(blocked)
	}
	if err != nil {
		return nil, invalidURL("%s cannot be used: %v.", field, err)
	}
	return u, nil
}

func refusedByGuard(blocked *egress.BlockedError) *tool.Error {
	advice := "Nothing can allow it."
	if blocked.Liftable {
		advice = "To ask the operator for it, send the call again with allow_internal: true."
	}
	return tool.Answerf(tool.PolicyViolation, tool.CodeSSRFBlocked, "%v. %s", blocked, advice)
}

// addQuery leaves the URL's own query as it was written, since it may be signed.
func addQuery(u *url.URL, more url.Values) {
	if encoded := more.Encode(); encoded != "" {
		u.RawQuery = strings.TrimPrefix(u.RawQuery+"&"+encoded, "&")
	}
}

func origin(u *url.URL) string { return u.Scheme + "://" + egress.Address(u) }

// withoutQuery is the URL as it may be logged.
func withoutQuery(u *url.URL) string { return u.Scheme + "://" + u.Host + u.EscapedPath() }

func (p *plan) setHeadersAndBody() error {
	p.header = http.Header{"User-Agent": {"toolsidecar/" + tool.Version}}
	size, seen := 0, map[string]bool{}
	for name, value := range p.Headers {
		text, canonical := fmt.Sprint(value), http.CanonicalHeaderKey(name)
		switch size += len(name) + len(text); {
		case size > maxHeaderBytes:
			return invalidConfig("The headers are over the limit of %d KiB.", maxHeaderBytes>>10)
		case seen[canonical]:
			return invalidConfig("The header %s is given twice; keep one.", canonical)
		case canonical == "Host" && !strings.EqualFold(text, p.url.Host):
			return invalidConfig("The Host header follows from the URL; leave it out.")
		}
		if err := p.setHeader(name, text); err != nil {
			return err
		}
		seen[canonical] = true
	}
	egress.DropTransportHeaders(p.header)
	if p.Body == nil || string(p.Body) == "null" {
		return nil
	}
	contentType, body, err := EncodeBody(p.header.Get("Content-Type"), p.Body)
	if err != nil {
		return invalidConfig("body cannot be sent: %v.", err)
	}
	if p.body = body; contentType != "" {
		p.header.Set("Content-Type", contentType)
	}
	return nil
}

func (p *plan) setHeader(name, value string) error {
	if !httpguts.ValidHeaderFieldName(name) {
		return invalidConfig("%q cannot name a header.", name)
	}
	if !httpguts.ValidHeaderFieldValue(value) {
		return invalidConfig("The value of the header %s holds a line break or another control character; remove it.", name)
	}
	p.header.Set(name, value)
	return nil
}

// setIdempotencyKey sends the call's effect id, as a UUID. The call has none yet while it is only inspected.
func (p *plan) setIdempotencyKey(call *tool.Call) {
	if id, err := uuid.Parse(call.EffectID); err == nil && !p.idempotent && p.header.Get("Idempotency-Key") == "" {
		p.header.Set("Idempotency-Key", id.String())
	}
}

func readBundle(workspace, path string) ([]byte, error) {
	relative := path
	if filepath.IsAbs(path) {
		resolved, _ := filepath.EvalSymlinks(path) // The workspace's own path has no link in it.
		relative, _ = filepath.Rel(workspace, cmp.Or(resolved, path))
	}
	if !filepath.IsLocal(relative) {
		return nil, invalidConfig("ca_bundle_path %q is outside the workspace; copy the file into it.", path)
	}
	root, err := os.OpenRoot(workspace)
	if err != nil {
		return nil, err
	}
	defer root.Close()
	// Without O_NONBLOCK, opening a named pipe would wait for a writer.
	f, err := root.OpenFile(relative, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return nil, invalidConfig("ca_bundle_path %q cannot be opened: %v.", path, errors.Unwrap(err))
	}
	defer f.Close()
	if info, err := f.Stat(); err != nil || !info.Mode().IsRegular() || info.Size() > maxBundleBytes {
		return nil, invalidConfig("ca_bundle_path %q is not a file of at most %d MiB.", path, maxBundleBytes>>20)
	}
	pem, err := io.ReadAll(io.LimitReader(f, maxBundleBytes))
	if err != nil {
		return nil, err
	}
	pem = text.DecodeBOM(pem)
	if !x509.NewCertPool().AppendCertsFromPEM(pem) {
		return nil, invalidConfig("ca_bundle_path %q holds no PEM certificate.", path)
	}
	return pem, nil
}
