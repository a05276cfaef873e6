package approval

import (
	"errors"
	"fmt"
	"net/url"
	"os"
	"regexp"
)

// Webhook is the config's "approval.webhook" block.
type Webhook struct {
	URL string `yaml:"url"`
	// SecretEnv names the environment variable that holds the key of the signature.
	SecretEnv string `yaml:"secret_env"`
}

var variableName = regexp.MustCompile(`^[A-Za-z_]\w*$`)

// Validate checks what can be checked without the environment.
func (s Webhook) Validate() error {
	u, err := url.Parse(s.URL)
	if err != nil || u.Host == "" || u.Scheme != "http" && u.Scheme != "https" {
		return errors.New("url must be an http or https URL, such as https://ops.example.com/approvals")
	}
	if !variableName.MatchString(s.SecretEnv) {
		return errors.New("secret_env must name the environment variable that holds the signing secret, such as APPROVAL_SECRET")
	}
	return nil
}

// Ready refuses settings, which may be nil, whose secret is missing.
func (s *Webhook) Ready() error {
	if s != nil && os.Getenv(s.SecretEnv) == "" {
		return fmt.Errorf("approval.webhook: the environment variable %s is empty or not set, so events cannot be signed", s.SecretEnv)
	}
	return nil
}
