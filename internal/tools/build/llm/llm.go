// Package llm talks to a language model that can call tools, through OpenAI's chat completions or
// responses, or Anthropic's messages.
package llm

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"net/url"
	"os"
	"strings"
	"sync/atomic"

	"github.com/toolsidecar/toolsidecar/internal/parse/message"
	"github.com/toolsidecar/toolsidecar/internal/tool"
)

// Settings name a model. They are part of the config's "builder" block.
type Settings struct {
	// Provider is "openai", which is also the default, "openai-responses" or "anthropic".
	Provider string `yaml:"provider"`
	BaseURL  string `yaml:"base_url"`
	Model    string `yaml:"model"`
	// APIKeyEnv names the variable that holds the key.
	APIKeyEnv string `yaml:"api_key_env"`
	// MaxTokens bounds one reply. Zero leaves it to an OpenAI server, and is 16384 for Anthropic.
	MaxTokens int `yaml:"max_tokens"`
	// Request holds further fields for the body of each request, such as a reasoning setting.
	Request map[string]any `yaml:"request"`
	// TextCalls has a reply without calls searched for calls in its text, where local models often leave them.
	TextCalls bool `yaml:"text_calls"`
}

type provider struct{ baseURL, keyEnv string }

var providers = map[string]provider{
	"openai":           {"https://api.openai.com/v1", "OPENAI_API_KEY"},
	"openai-responses": {"https://api.openai.com/v1", "OPENAI_API_KEY"},
	"anthropic":        {"https://api.anthropic.com", "ANTHROPIC_API_KEY"},
}

func (s Settings) provider() provider { return providers[cmp.Or(s.Provider, "openai")] }

// Check finds what is wrong with the settings as they are written.
func (s Settings) Check() error {
	u, err := url.Parse(s.BaseURL)
	switch {
	case s.provider() == provider{}:
		return fmt.Errorf("provider must be openai, openai-responses or anthropic, not %q; Ollama, vLLM and llama.cpp are openai with a base_url", s.Provider)
	case s.BaseURL != "" && (err != nil || u.Host == "" || u.Scheme != "http" && u.Scheme != "https"):
		return errors.New("base_url must be an http or https URL, such as http://127.0.0.1:11434/v1")
	case s.MaxTokens < 0:
		return errors.New("max_tokens may not be negative")
	}
	for _, field := range []string{"model", "messages", "input", "system", "instructions", "tools", "stream", "background"} {
		if _, given := s.Request[field]; given {
			return fmt.Errorf("request may not set %q, which the builder decides", field)
		}
	}
	if _, err := json.Marshal(s.Request); err != nil {
		return fmt.Errorf("request must be JSON: %w", err)
	}
	return nil
}

// KeyEnv names the variable that holds the key, if any. The provider's usual one is sent only to the
// provider's own server.
func (s Settings) KeyEnv() string {
	if s.APIKeyEnv == "" && s.Model != "" && s.official() {
		return s.provider().keyEnv
	}
	return s.APIKeyEnv
}

func (s Settings) official() bool {
	bare := func(base string) string { return strings.TrimSuffix(strings.TrimSuffix(base, "/"), "/v1") }
	return s.BaseURL == "" || bare(s.BaseURL) == bare(s.provider().baseURL)
}

// azure knows Azure OpenAI by its path, since its hosts are many.
func (s Settings) azure() bool {
	u, err := url.Parse(s.BaseURL)
	return err == nil && (strings.HasSuffix(u.Hostname(), ".azure.com") || strings.HasPrefix(u.Path, "/openai/"))
}

// Client is safe for concurrent use.
type Client struct {
	Settings
	key string
	// adapted says that the server has refused the usual request, and taken the other: see Complete.
	adapted atomic.Bool
}

// New makes a client, or names the setting that is missing. It sends nothing.
func New(s Settings) (*Client, error) {
	if s.Model == "" {
		return nil, errors.New("no model is configured: set builder.model in the sidecar's config, with builder.provider and builder.base_url if they apply")
	}
	key := strings.TrimSpace(os.Getenv(s.KeyEnv()))
	if key == "" && s.KeyEnv() != "" {
		return nil, fmt.Errorf("the model has no key: the variable %s (builder.api_key_env) is not set in the sidecar's environment", s.KeyEnv())
	}
	return &Client{Settings: s, key: key}, nil
}

// Request is a conversation so far.
type Request struct {
	System string
	// Prompt is the first message, and Turns all that followed.
	Prompt string
	Turns  []*Turn
	Tools  []*tool.Spec
	// ParseCalls finds the calls in a text and returns the rest. It is used under Settings.TextCalls.
	ParseCalls func(text string) (calls, unfinished []Call, rest string)
	// Retrying, if set, is told why the request is about to be sent again.
	Retrying func(why string)
}

// A Turn is a reply and the answer to it.
type Turn struct {
	*Reply
	// Results has one entry for each of the reply's calls.
	Results []Result
	// Note is what the model is told besides.
	Note string
}

// Reply is one message of the model's.
type Reply struct {
	Text  string
	Calls []Call
	// Cut says that the reply met the token limit.
	Cut bool
	// Unfinished are the calls that were cut short. They are not among Calls, and the server is not sent them again.
	Unfinished []Call
	// InputTokens and OutputTokens are the server's counts.
	InputTokens, OutputTokens int64

	// echo is the reply as the server must be sent it again, with its thinking. It is nil for an empty one.
	echo json.RawMessage
	// Claude's thinking is signed together with all that came before it, and is refused once any of that has
	// changed. prefix is a digest of what did, and unsigned is echo without such thinking, if it has any.
	prefix   [sha256.Size]byte
	unsigned json.RawMessage
}

// after gives the reply as it is to be sent after these messages.
func (r *Reply) after(messages []any) json.RawMessage {
	if r.unsigned != nil && r.prefix != digest(messages) {
		return r.unsigned
	}
	return r.echo
}

func digest(messages []any) [sha256.Size]byte { return sha256.Sum256(marshal(messages)) }

// Call is a tool call, in the model's own words.
type Call struct{ ID, Name, Arguments string }

// Result is the answer to a Call.
type Result struct {
	Text   string
	Failed bool
}

// Size is about how many bytes the turn adds to a request.
func (t *Turn) Size() int {
	size := len(t.echo) + len(t.Note)
	for _, r := range t.Results {
		size += len(r.Text)
	}
	return size
}

// Complete asks for the next reply, and tries again after failures that may pass. Unless ctx has
// ended, an error is a *tool.Error.
func (c *Client) Complete(ctx context.Context, r Request) (*Reply, error) {
	if c.Provider == "anthropic" {
		return c.message(ctx, r)
	}
	// Each API has one field that some models refuse by name: the reply's limit, or the reasoning that they lack.
	ask, field := c.chatCompletion, "max_completion_tokens"
	if c.Provider == "openai-responses" {
		ask, field = c.response, "Encrypted content is not supported"
	}
	adapted := c.adapted.Load()
	reply, err := ask(ctx, r, adapted)
	if err == nil || adapted || !strings.Contains(err.Error(), field) {
		return reply, err
	}
	reply, otherErr := ask(ctx, r, true)
	if failure, ok := errors.AsType[*tool.Error](otherErr); ok {
		failure.Message += " (before that, " + tool.AsError(err).Message + ")" // The field may have been refused for its value.
	} else if otherErr == nil {
		c.adapted.Store(true)
	}
	return reply, otherErr
}

// findTextCalls takes the calls out of the text of a reply that has no others.
func (c *Client) findTextCalls(r Request, reply *Reply) {
	if c.TextCalls && r.ParseCalls != nil {
		reply.Calls, reply.Unfinished, reply.Text = r.ParseCalls(reply.Text)
		reply.Cut = reply.Cut || len(reply.Unfinished) > 0
	}
}

// wasCut reports whether a server's stop reason leaves the reply's last call in doubt.
func wasCut(reason string) bool { return message.StopOf(reason).Cuts(true, false) }

func refused(why string) error {
	return tool.Answerf(tool.ExecutionError, tool.CodeModelRefused, "the model refused: %s", cmp.Or(why, "it gave no reason"))
}

type object = map[string]any

// marshal encodes values that cannot fail to be encoded.
func marshal(v any) json.RawMessage {
	data, _ := json.Marshal(v)
	return data
}
