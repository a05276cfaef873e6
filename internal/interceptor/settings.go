package interceptor

import (
	"github.com/toolsidecar/toolsidecar/internal/decide/effect"
	"github.com/toolsidecar/toolsidecar/internal/decide/gate"
	"github.com/toolsidecar/toolsidecar/internal/tool"
	"github.com/toolsidecar/toolsidecar/internal/tools/output"
)

// Settings are the parts of the config that the chain reads for each call, and that may be reloaded.
type Settings struct {
	gate.Settings `yaml:",inline"`
	Effects       effect.Settings `yaml:"effects"`
	Retry         tool.Retry      `yaml:"retry"`
	Output        output.Settings `yaml:"output"`
	// Repair lets faulty names and arguments with one faithful reading run.
	Repair bool `yaml:"repair"`
}

// Defaults returns the settings of an empty config.
func Defaults() Settings {
	return Settings{Settings: gate.Defaults(), Effects: effect.Defaults(), Output: output.Settings{MaxTextBytes: 40 << 10}, Repair: true}
}

// ForTools is the part of the settings that sources are told.
func (s Settings) ForTools() tool.Settings { return tool.Settings{MaxTextBytes: s.Output.MaxTextBytes} }
