package remote

import (
	"cmp"
	"crypto/hmac"
	"crypto/sha1"
	"crypto/sha256"
	"crypto/sha512"
	"encoding/base64"
	"encoding/hex"
	"hash"
	"net/url"
	"strings"

	"golang.org/x/oauth2/clientcredentials"
)

const signatureHeader = "X-Signature"

// credential reads a field or its _env twin. A named secret must be allowed at each of the URLs.
func (p *plan) credential(field, literal, name string, to ...*url.URL) (value string, err error) {
	switch {
	case literal != "" && name != "":
		return "", invalidConfig("Give %s or %[1]s_env, not both.", field)
	case literal != "":
		return literal, nil
	case name == "":
		return "", invalidConfig("%s is missing; give it, or name a secret in %[1]s_env.", field)
	}
	for _, u := range to {
		if value, err = p.named.Resolve(name, u); err != nil {
			return "", authFailed("%s_env cannot be used: %v.", field, err)
		}
	}
	return value, nil
}

// authorize adds the credentials to a plan whose body is final.
func (t *trigger) authorize(p *plan) error {
	a := &p.Auth
	switch a.Type {
	case "api_key":
		if a.Key == "" {
			return invalidConfig("auth.key is missing; it names the header or query parameter, such as X-API-Key.")
		}
		value, err := p.credential("auth.value", a.Value, a.ValueEnv, p.url)
		if err != nil {
			return err
		}
		if a.In == "query" {
			addQuery(p.url, url.Values{a.Key: {value}})
			return nil
		}
		return p.setHeader(a.Key, value)
	case "bearer":
		token, err := p.credential("auth.token", a.Token, a.TokenEnv, p.url)
		if err != nil {
			return err
		}
		return p.setHeader("Authorization", "Bearer "+token)
	case "basic":
		return t.authorizeBasic(p)
	case "hmac":
		key, err := p.credential("auth.secret", a.Secret, a.SecretEnv, p.url)
		if err != nil {
			return err
		}
		return p.setHeader(cmp.Or(a.HeaderName, signatureHeader), hex.EncodeToString(sign(a.Algorithm, key, p.body)))
	case "oauth2":
		return t.planToken(p)
	}
	return nil
}

func (t *trigger) authorizeBasic(p *plan) error {
	a := &p.Auth
	username, err := p.credential("auth.username", a.Username, a.UsernameEnv, p.url)
	if err != nil {
		return err
	}
	if strings.Contains(username, ":") {
		return invalidConfig("auth.username cannot hold a colon.")
	}
	var password string // Some services take their key as the user name, and no password.
	if a.Password != "" || a.PasswordEnv != "" {
		if password, err = p.credential("auth.password", a.Password, a.PasswordEnv, p.url); err != nil {
			return err
		}
	}
	p.secrets.Add(basic(username, password))
	return p.setHeader("Authorization", "Basic "+basic(username, password))
}

func basic(username, password string) string {
	return base64.StdEncoding.EncodeToString([]byte(username + ":" + password))
}

func (t *trigger) planToken(p *plan) error {
	a := &p.Auth
	if a.TokenURL == "" {
		return invalidConfig("auth.token_url is missing.")
	}
	tokenURL, err := t.target(p, "auth.token_url", a.TokenURL)
	if err != nil {
		return err
	}
	p.oauth = &clientcredentials.Config{TokenURL: tokenURL.String(), Scopes: a.Scopes}
	// A token is as good as the secret that bought it, so both hosts must be the secret's.
	if p.oauth.ClientID, err = p.credential("auth.client_id", a.ClientID, a.ClientIDEnv, tokenURL); err != nil {
		return err
	}
	p.oauth.ClientSecret, err = p.credential("auth.client_secret", a.ClientSecret, a.ClientSecretEnv, tokenURL, p.url)
	return err
}

func sign(algorithm, key string, data []byte) []byte {
	digests := map[string]func() hash.Hash{"": sha256.New, "sha256": sha256.New, "sha512": sha512.New, "sha1": sha1.New}
	mac := hmac.New(digests[algorithm], []byte(key))
	mac.Write(data)
	return mac.Sum(nil)
}
