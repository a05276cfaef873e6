package interceptor

import (
	"github.com/toolsidecar/toolsidecar/internal/decide/approval"
	"github.com/toolsidecar/toolsidecar/internal/decide/breaker"
	"github.com/toolsidecar/toolsidecar/internal/decide/effect"
	"github.com/toolsidecar/toolsidecar/internal/decide/flow"
	"github.com/toolsidecar/toolsidecar/internal/decide/limit"
	"github.com/toolsidecar/toolsidecar/internal/decide/policy"
	"github.com/toolsidecar/toolsidecar/internal/tool"
	"github.com/toolsidecar/toolsidecar/internal/tools/output"
)

// Settings are the parts of the config that the chain reads for each call, and that may be reloaded.
type Settings struct {
	Limits    limit.Settings     `yaml:"limits"`
	Policy    policy.Policy      `yaml:"policy"`
	Approval  approval.Settings  `yaml:"approval"`
	Approvers approval.Approvers `yaml:"approvers"`
	Effects   effect.Settings    `yaml:"effects"`
	Quotas    limit.Quotas       `yaml:"quotas"`
	Flow      flow.Settings      `yaml:"flow"`
	Retry     tool.Retry         `yaml:"retry"`
	Breaker   breaker.Settings   `yaml:"breaker"`
	Output    output.Settings    `yaml:"output"`
	// Repair lets faulty names and arguments with one faithful reading run.
	Repair bool `yaml:"repair"`
}

// Defaults returns the settings of an empty config.
func Defaults() Settings {
	return Settings{
		Limits:   limit.Defaults(),
		Approval: approval.Defaults(),
		Effects:  effect.Defaults(),
		Breaker:  breaker.Defaults(),
		Output:   output.Settings{MaxTextBytes: 40 << 10},
		Repair:   true,
	}
}

// ForTools is the part of the settings that sources are told.
func (s Settings) ForTools() tool.Settings { return tool.Settings{MaxTextBytes: s.Output.MaxTextBytes} }
