package apis

import (
	"cmp"
	"context"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"path/filepath"
	"regexp"
	"strings"
	"time"

	"github.com/google/uuid"
	"golang.org/x/net/http/httpguts"
	"golang.org/x/oauth2/clientcredentials"

	"github.com/toolsidecar/toolsidecar/internal/guard/configured"
	"github.com/toolsidecar/toolsidecar/internal/parse/document"
	"github.com/toolsidecar/toolsidecar/internal/parse/variable"
	"github.com/toolsidecar/toolsidecar/internal/tool"
	"github.com/toolsidecar/toolsidecar/internal/tool/text"
	"github.com/toolsidecar/toolsidecar/internal/tools/remote"
)

const (
	defaultTimeout = 30 * time.Second
	// deduplicatedAttempts waits about 15 s in all for an earlier try that still runs.
	deduplicatedAttempts = 5
	defaultKeyHeader     = "Idempotency-Key"
	sessionPrefix        = "session:"
	maxSchema            = 1 << 20
)

// A service is one API, with what all its tools share. Only reason changes once it is expanded.
type service struct {
	Options
	API
	source tool.Source
	reason string
	web    *remote.Client
	base   *url.URL
	roots  []byte
	oauth  *clientcredentials.Config
}

// expand fills in the variables, has the credentials redacted, and reads what needs no network.
func (s *service) expand() (err error) {
	fill := func(value string) string {
		filled, failure := variable.Expand(value, variable.FromEnvironment)
		s.Secrets.Add(configured.Credentials("", filled)...)
		err = cmp.Or(err, failure)
		return filled
	}
	s.OpenAPI, s.BaseURL, s.GRPC = fill(s.OpenAPI), fill(s.BaseURL), fill(s.GRPC)
	s.Descriptors, s.CAFile = fill(s.Descriptors), fill(s.CAFile)
	if o := s.OAuth; o != nil {
		s.oauth = &clientcredentials.Config{TokenURL: fill(o.TokenURL), ClientID: fill(o.ClientID), ClientSecret: fill(o.ClientSecret), Scopes: o.Scopes}
		if s.Secrets.Add(s.oauth.ClientSecret); o.Audience != "" {
			s.oauth.EndpointParams = url.Values{"audience": {fill(o.Audience)}}
		}
	}
	for name, value := range s.Headers {
		filled, failure := variable.Expand(value, func(reference string) (string, error) {
			if strings.HasPrefix(reference, sessionPrefix) {
				return "${" + reference + "}", nil
			}
			found, err := variable.FromEnvironment(reference)
			s.Secrets.Add(configured.Credentials(reference, found)...)
			s.Secrets.Add(configured.Credentials(name, found)...)
			return found, err
		})
		s.Secrets.Add(configured.Credentials(name, filled)...)
		err = cmp.Or(err, failure)
	}
	if s.Idempotency == nil {
		s.Idempotency = &Idempotency{}
	}
	if s.BaseURL != "" && err == nil {
		if s.base, err = url.Parse(s.BaseURL); err != nil || !isWeb(s.BaseURL) || s.base.Hostname() == "" {
			return errNoBase
		}
	}
	if s.CAFile == "" || err != nil {
		return err
	}
	if s.roots, err = document.ReadFile(s.path(s.CAFile), document.MaxBytes); err != nil {
		return fmt.Errorf("ca_file: %w", err)
	}
	if s.roots = text.DecodeBOM(s.roots); !x509.NewCertPool().AppendCertsFromPEM(s.roots) {
		return fmt.Errorf("ca_file %s holds no PEM certificate", s.CAFile)
	}
	return nil
}

var errNoBase = errors.New("base_url must start with http:// or https:// and a host")

func isWeb(address string) bool {
	return strings.HasPrefix(address, "http://") || strings.HasPrefix(address, "https://")
}

func (s *service) path(name string) string {
	if filepath.IsAbs(name) {
		return name
	}
	return filepath.Join(s.Dir, name)
}

// headers gives the configured ones. With an error, it gives those that need none of the credentials that are missing.
func (s *service) headers(credentials tool.Credentials) (header http.Header, err error) {
	header = http.Header{}
	for name, value := range s.Headers {
		filled, failure := variable.Expand(value, func(reference string) (string, error) {
			credential, ok := strings.CutPrefix(reference, sessionPrefix)
			if !ok {
				return variable.FromEnvironment(reference)
			}
			if found := strings.TrimSpace(credentials[credential]); found != "" {
				return found, nil
			}
			return "", fmt.Errorf("needs the user's credential %q, which this session lacks. Ask the user to connect their account", credential)
		})
		if filled = strings.TrimSpace(filled); failure == nil && !httpguts.ValidHeaderFieldValue(filled) {
			failure = fmt.Errorf("has a value for the header %s that holds a control character", name)
		}
		if failure != nil {
			err = tool.Declinef(tool.Authentication, tool.CodeAuthFailed, "%s %v.", s.source.Name(), failure)
			continue
		}
		header.Set(name, filled)
	}
	return header, err
}

// spec gives what all tools have. target names what the tool does where, so that a grant does not outlast a change in it.
func (s *service) spec(name, description string, schema json.RawMessage, target string, hasKeyField bool) (tool.Spec, error) {
	spec := tool.Spec{
		Name: name, Description: text.Valid(s.Secrets.Redact(description)), Schema: []byte(s.Secrets.RedactJSON(string(schema))),
		Default: tool.Ask, Timeout: defaultTimeout, MaxTimeout: s.Timeout, Upstream: s.source.Name(), Definition: target,
	}
	if s.Idempotency.Header != "" || hasKeyField {
		spec.Deduplicates, spec.DefaultRetry.MaxAttempts = s.Idempotency.Window, new(deduplicatedAttempts)
	}
	if len(schema) > maxSchema {
		return spec, fmt.Errorf("its schema has %d bytes, and the limit is %d MiB", len(schema), maxSchema>>20)
	}
	return spec, nil
}

// requestID matches the headers for which services commonly demand a UUID of version 4.
var requestID = regexp.MustCompile(`(?i)request-?id$`)

// addKey puts the effect id in its header. That is the usual one where only tools.NAME.deduplicates says that the service takes it.
func (s *service) addKey(header http.Header, call *tool.Call, inField bool) {
	name := cmp.Or(s.Idempotency.Header, defaultKeyHeader)
	switch {
	case inField || !call.MayWrite() || call.Deduplicates() == 0:
	case requestID.MatchString(name):
		header.Set(name, randomShaped(call))
	default:
		header.Set(name, effectID(call).String())
	}
}

// effectID is zero for a call that is only inspected.
func effectID(call *tool.Call) uuid.UUID {
	id, _ := uuid.Parse(call.EffectID)
	return id
}

// randomShaped writes the effect id as a UUID of version 4.
func randomShaped(call *tool.Call) string {
	id := effectID(call)
	id[6], id[8] = id[6]&0x0f|0x40, id[8]&0x3f|0x80
	return id.String()
}

// ownHeaders go with the sidecar's own requests for the service's description, which have no session.
func (s *service) ownHeaders(ctx context.Context) (http.Header, error) {
	header, _ := s.headers(nil)
	return header, s.web.Authorize(ctx, header, s.oauth, s.roots, s.Secrets.Masker())
}
