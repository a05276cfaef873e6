package remote

import (
	"bytes"
	"encoding/json"
	"fmt"
	"net/url"
	"regexp"
	"slices"
	"strings"

	"github.com/toolsidecar/toolsidecar/internal/guard/secret"
	"github.com/toolsidecar/toolsidecar/internal/tool"
)

// args are the arguments that schema.json describes. Whole numbers are floats here because JSON
// Schema takes 3.0 for an integer.
type args struct {
	URL           string          `json:"url"`
	Method        string          `json:"method"`
	Headers       map[string]any  `json:"headers"`
	Params        map[string]any  `json:"params"`
	Body          json.RawMessage `json:"body"`
	Timeout       float64         `json:"timeout"`
	Auth          authArgs        `json:"auth"`
	Retry         *retryArgs      `json:"retry"`
	Validation    validationArgs  `json:"validation"`
	ExtractFields []string        `json:"extract_fields"`
	VerifySSL     *bool           `json:"verify_ssl"`
	CABundlePath  string          `json:"ca_bundle_path"`
	AllowInternal bool            `json:"allow_internal"`
}

type authArgs struct {
	Type            string   `json:"type"`
	Key             string   `json:"key"`
	Value           string   `json:"value"`
	ValueEnv        string   `json:"value_env"`
	In              string   `json:"in"`
	Token           string   `json:"token"`
	TokenEnv        string   `json:"token_env"`
	Username        string   `json:"username"`
	UsernameEnv     string   `json:"username_env"`
	Password        string   `json:"password"`
	PasswordEnv     string   `json:"password_env"`
	TokenURL        string   `json:"token_url"`
	ClientID        string   `json:"client_id"`
	ClientIDEnv     string   `json:"client_id_env"`
	ClientSecret    string   `json:"client_secret"`
	ClientSecretEnv string   `json:"client_secret_env"`
	Scopes          []string `json:"scopes"`
	Secret          string   `json:"secret"`
	SecretEnv       string   `json:"secret_env"`
	Algorithm       string   `json:"algorithm"`
	HeaderName      string   `json:"header_name"`
}

type retryArgs struct {
	Enabled        *bool     `json:"enabled"`
	MaxAttempts    *float64  `json:"max_attempts"`
	InitialDelay   *float64  `json:"initial_delay"`
	MaxDelay       *float64  `json:"max_delay"`
	BackoffFactor  *float64  `json:"backoff_factor"`
	RetryOnStatus  *statuses `json:"retry_on_status"`
	RetryOnTimeout *bool     `json:"retry_on_timeout"`
	Jitter         *bool     `json:"jitter"`
}

type validationArgs struct {
	ExpectedStatus     statuses        `json:"expected_status"`
	MinResponseTime    float64         `json:"min_response_time"`
	MaxResponseTime    *float64        `json:"max_response_time"`
	Schema             json.RawMessage `json:"schema"`
	SignatureSecret    string          `json:"signature_secret"`
	SignatureSecretEnv string          `json:"signature_secret_env"`
	SignatureHeader    string          `json:"signature_header"`
	SignatureAlgorithm string          `json:"signature_algorithm"`
}

// statuses is a list of HTTP statuses, or one alone.
type statuses []float64

func (s *statuses) UnmarshalJSON(data []byte) error {
	if !bytes.HasPrefix(data, []byte("[")) {
		data = slices.Concat([]byte("["), data, []byte("]"))
	}
	return json.Unmarshal(data, (*[]float64)(s))
}

func (s statuses) has(status int) bool { return slices.Contains(s, float64(status)) }

// policy gives the chain what the block sets, and leaves the rest to the weaker layers.
func (r *retryArgs) policy() tool.Retry {
	if r == nil {
		return tool.Retry{}
	}
	policy := tool.Retry{Multiplier: r.BackoffFactor, Jitter: r.Jitter}
	if r.MaxAttempts != nil {
		policy.MaxAttempts = new(int(*r.MaxAttempts))
	}
	if r.Enabled != nil && !*r.Enabled {
		policy.MaxAttempts = new(1)
	}
	if r.InitialDelay != nil {
		policy.BaseDelay = new(seconds(*r.InitialDelay))
	}
	if r.MaxDelay != nil {
		policy.MaxDelay = new(seconds(*r.MaxDelay))
	}
	return policy
}

// query gives params as a query. A null is left out.
func (a *args) query() url.Values {
	query := url.Values{}
	for name, value := range a.Params {
		switch value := value.(type) {
		case nil:
		case []any:
			for _, item := range value {
				query.Add(name, fmt.Sprint(item))
			}
		default:
			query.Add(name, fmt.Sprint(value))
		}
	}
	return query
}

// literals lists the credentials that the model wrote out. What overlaps the method or the address
// is never one, or a model could hide from the operator where a request goes by calling that a password.
func (a *args) literals() []string {
	found := []string{a.Auth.Value, a.Auth.Token, a.Auth.Password, a.Auth.ClientSecret, a.Auth.Secret, a.Validation.SignatureSecret}
	if a.Auth.Password != "" {
		found = append(found, basic(a.Auth.Username, a.Auth.Password))
	}
	for name, value := range a.Headers {
		if secret.Classify(secret.Field{Name: name}) >= secret.Likely {
			found = append(found, secret.WithoutScheme(strings.TrimSpace(fmt.Sprint(value)))...)
		}
	}
	queries, addresses := []url.Values{a.query()}, []string(nil)
	for _, raw := range []string{a.URL, a.Auth.TokenURL} {
		u, err := url.Parse(strings.TrimSpace(raw))
		if err != nil || u.Host == "" {
			found = append(found, secret.Literals(raw)...)
			continue
		}
		password, _ := u.User.Password()
		found, queries, addresses = append(found, password), append(queries, u.Query()), append(addresses, raw)
	}
	for _, query := range queries {
		for name, values := range query {
			for _, value := range values {
				if secret.Classify(secret.Field{Name: name, Value: value, InQuery: true}) >= secret.Likely {
					found = append(found, value)
				}
			}
		}
	}
	found = secret.Sparing(slices.DeleteFunc(found, func(value string) bool { return value == "" }), a.Method, 0, len(a.Method))
	for _, raw := range addresses {
		if at := addressParts.FindStringSubmatchIndex(raw); at != nil {
			found = secret.Sparing(secret.Sparing(found, raw, at[2], at[3]), raw, at[4], at[5])
		}
	}
	return found
}

// addressParts finds a URL's scheme and, after any user and password, its host and path.
var addressParts = regexp.MustCompile(`^([^/]*//)(?:[^/?#]*@)?([^?#]*)`)
