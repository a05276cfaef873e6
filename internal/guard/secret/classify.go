package secret

import "strings"

// A Field is a field, header or parameter that a model wrote.
type Field struct {
	Name, Value string
	// InAuth says that it stands in an object named "auth", and InQuery that it is a URL's parameter.
	InAuth, InQuery bool
}

// Likelihood says how sure it is that a field holds a credential.
type Likelihood int

const (
	// Unlikely is any other field.
	Unlikely Likelihood = iota
	// Likely is enough where masking too much does little harm.
	Likely
	// Certain holds whatever the tool.
	Certain
)

// Classify judges a field by its name and place.
func Classify(f Field) Likelihood {
	if endsAsCredential(f.Name) || f.InAuth && (f.Name == "token" || f.Name == "secret" || f.Name == "value") {
		return Certain
	}
	lower := strings.ToLower(f.Name)
	paging := strings.Contains(lower, "page") || strings.Contains(lower, "next") || strings.Contains(lower, "continuation")
	// "key" names an entry as often as a credential; the length tells them apart.
	longKey := f.InQuery && (f.Name == "key" || f.Name == "sig") && len(f.Value) >= 20
	if longKey || strings.HasSuffix(lower, "secret") || strings.HasSuffix(lower, "token") && !paging {
		return Likely
	}
	return Unlikely
}

// credentialEndings end the names of credentials, in lower case and with no "-" or "_". A bare
// "token" is not among them: it is as often a page's, a model's or a currency's.
var credentialEndings = []string{
	"authorization", "cookie", "password", "passwd", "passphrase",
	"apikey", "secretkey", "accesskey", "privatekey", "subscriptionkey",
	"accesstoken", "refreshtoken", "authtoken", "apitoken", "privatetoken", "sessiontoken", "securitytoken", "bearertoken",
	"clientsecret", "signaturesecret", "signingsecret", "webhooksecret", "apisecret",
}

func endsAsCredential(name string) bool {
	var buffer [16]byte // As long as the longest ending.
	start := len(buffer)
	for i := len(name) - 1; i >= 0 && start > 0; i-- {
		if c := name[i]; c != '-' && c != '_' {
			start--
			buffer[start] = c | 0x20
		}
	}
	folded := buffer[start:]
	for _, ending := range credentialEndings {
		if len(ending) <= len(folded) && string(folded[len(folded)-len(ending):]) == ending {
			return true
		}
	}
	return false
}
