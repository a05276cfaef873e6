package console

import (
	"crypto/rand"
	"crypto/sha256"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"net"
	"net/http"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/toolsidecar/toolsidecar/internal/decide/approval"
	"github.com/toolsidecar/toolsidecar/internal/tool/text"
)

const (
	linkLife  = 5 * time.Minute
	loginLife = 12 * time.Hour
	// maxPasses bounds the unused links, and the logins, of the operator and of each approver. One more ends the oldest.
	maxPasses = 64
)

// passes holds secrets that stand for an operator for a while. It keeps only their digests.
type passes struct {
	life time.Duration
	mu   sync.Mutex
	all  []pass
}

type pass struct {
	digest  [sha256.Size]byte
	holder  holder
	expires time.Time
}

// A holder is whom a pass stands for.
type holder struct {
	approval.Actor
	// valid reports whether the token that the pass was made with still counts.
	valid func() bool
}

func (p *passes) issue(h holder, now time.Time) (secret string, expires time.Time) {
	secret, expires = rand.Text(), now.Add(p.life)
	p.mu.Lock()
	defer p.mu.Unlock()
	p.all = append(p.all, pass{sha256.Sum256([]byte(secret)), h, expires})
	// An approver ends only passes of their own, and the operator none of an approver's.
	rival := func(q pass) bool { return q.holder.Approver == h.Approver && (!h.Approver || q.holder.Name == h.Name) }
	if rivals := slices.DeleteFunc(slices.Clone(p.all), func(q pass) bool { return !rival(q) }); len(rivals) > maxPasses {
		oldest := slices.IndexFunc(p.all, rival)
		p.all = slices.Delete(p.all, oldest, oldest+1)
	}
	return secret, expires
}

func (p *passes) index(secret string, now time.Time) int {
	digest := sha256.Sum256([]byte(secret))
	return slices.IndexFunc(p.all, func(q pass) bool { return q.digest == digest && now.Before(q.expires) && q.holder.valid() })
}

func (p *passes) holder(secret string, now time.Time) (h holder, ok bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if i := p.index(secret, now); i >= 0 {
		return p.all[i].holder, true
	}
	return h, false
}

// spend is holder, after which the secret is void.
func (p *passes) spend(secret string, now time.Time) (h holder, ok bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	i := p.index(secret, now)
	if i < 0 {
		return h, false
	}
	h = p.all[i].holder
	p.all = slices.Delete(p.all, i, i+1)
	return h, true
}

// Link returns a URL that logs one browser in. Decisions made there are recorded under the
// actor's name. The secret is in the fragment, so fetching a preview of the link does not spend it.
func (c *Console) Link(by approval.Actor, valid func() bool) (link string, expires time.Time) {
	secret, expires := c.links.issue(holder{by, valid}, c.o.Now())
	return c.URL() + "#login=" + secret, expires
}

// URL is the page's address.
func (c *Console) URL() string {
	return c.base.Scheme + "://" + net.JoinHostPort(c.host(), c.base.Port()) + Path
}

// host is the name under which a browser is most likely to reach the console and trust it.
func (c *Console) host() string {
	bound := c.base.Hostname()
	wildcard := net.ParseIP(bound).IsUnspecified()
	if cert := c.certificate(); cert != nil && (wildcard || cert.VerifyHostname(bound) != nil) {
		if i := slices.IndexFunc(cert.DNSNames, func(name string) bool { return !strings.HasPrefix(name, "*") }); i >= 0 {
			return cert.DNSNames[i]
		}
		if wildcard && len(cert.IPAddresses) > 0 {
			return cert.IPAddresses[0].String()
		}
	}
	if wildcard {
		return "localhost"
	}
	return bound
}

// certificate reads the file each time, as the listener does, so that a renewal needs no restart.
func (c *Console) certificate() *x509.Certificate {
	if c.o.CertFile == "" {
		return nil
	}
	data, _ := os.ReadFile(c.o.CertFile) // Without it the listener refuses every connection, and says why.
	for block, rest := pem.Decode(data); block != nil; block, rest = pem.Decode(rest) {
		if block.Type == "CERTIFICATE" {
			cert, _ := x509.ParseCertificate(block.Bytes)
			return cert
		}
	}
	return nil
}

func (c *Console) login(r *http.Request) (any, error) {
	var body struct {
		Secret string `json:"secret"`
	}
	if err := decode(r, &body); err != nil {
		return nil, err
	}
	h, ok := c.links.spend(body.Secret, c.o.Now())
	if !ok {
		return nil, errLinkSpent
	}
	c.o.Log.InfoContext(r.Context(), "console login", "operator", h.String(), "from", r.RemoteAddr)
	token, _ := c.logins.issue(h, c.o.Now())
	flags := c.o.OperatorFlags()
	if h.Approver {
		flags = c.o.ApproverFlags()
	} else if h.Name != "" {
		flags += " --by " + text.ShellWord(h.Name)
	}
	if r.Host != net.JoinHostPort(c.host(), c.base.Port()) {
		flags += " --host " + text.ShellWord(r.Host)
	}
	// The page keeps the command, since a browser that is logged out is told nothing of this machine.
	return object{"token": c.boot + token, "command": "sidecar console " + flags, "who": fmt.Sprint(h.Approver, " ", h.Name)}, nil
}

func (c *Console) logout(r *request) (any, error) {
	c.logins.spend(r.token, c.o.Now())
	return object{}, nil
}
