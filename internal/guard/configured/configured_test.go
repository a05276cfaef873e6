package configured_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/toolsidecar/toolsidecar/internal/guard/configured"
)

func TestCredentialsAreToldFromOtherSettings(t *testing.T) {
	const key = "k3y-0123456789abc"
	const random = "q7Zk2Xw9Lpq7Zk2Xw9Lpq7Zk2Xw9Lp"
	for _, c := range []struct{ name, value, want string }{
		{"GITHUB_PERSONAL_ACCESS_TOKEN", key, key},
		{"BRAVE_API_KEY", key, key},
		{"STRIPE_KEY", key, key},
		{"AZURE_PAT", key, key},
		{"X-Auth", key, key},
		{"DB_PASSWORD", "hunter22", "hunter22"},
		{"Authorization", "Bearer " + key, key},
		{"DATABASE_URL", "postgres://app:" + key + "@db/shop", key},
		{"HEADERS", `{"Authorization": "Bearer ` + key + `"}`, key},
		{"", "https://mcp.example.com/?api_key=" + key, key},
		{"SLACK_XOXC", random, random},
		{"WEBHOOK_URL", "https://hooks.example.com/" + random, random},
		{"", "https://mcp.example.com/s/" + random + "/mcp", random},
		{"SPREADSHEET_ID", random, ""},
		{"MODEL", "Meta-Llama-3-70B-Instruct-Turbo", ""},
		{"Authorization", "Bearer ", ""},
		{"PROJECT_KEY", "INFRA", ""},
		{"MAX_TOKENS", "100000000000000", ""},
		{"TOKEN_URL", "https://example.com/token", ""},
		{"GOOGLE_APPLICATION_CREDENTIALS", "/etc/app/google.json", ""},
		{"GIT_AUTHOR", "Ann Example-Person", ""},
		{"AUTH_MODE", "service-account", ""},
		{"LOG_LEVEL", "information-only", ""},
	} {
		got := configured.Credentials(c.name, c.value)
		if c.want == "" && len(got) > 0 || c.want != "" && !slices.Contains(got, c.want) {
			t.Errorf("%s=%s gave %q, want %q", c.name, c.value, got, c.want)
		}
	}
}

func TestCredentialsAreFoundOnACommandLine(t *testing.T) {
	got := configured.InArguments(strings.Fields("-y some-long-package --api-key first-one --token=second-one -e APP_SECRET=third-one --port 8080808 --header X-Auth:the-fourth-one"))
	if want := []string{"first-one", "second-one", "third-one", "the-fourth-one"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}
