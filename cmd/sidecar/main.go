// Command sidecar runs an LLM agent's tool calls.
package main

import (
	"errors"
	"fmt"
	"os"

	"github.com/spf13/cobra"
	"google.golang.org/grpc/status"

	"github.com/toolsidecar/toolsidecar/internal/tool"
	"github.com/toolsidecar/toolsidecar/internal/tool/text"
)

// exitError ends the program with that code and no message.
type exitError int

func (e exitError) Error() string { return fmt.Sprintf("exit status %d", int(e)) }

func main() {
	root := &cobra.Command{
		Use:   "sidecar",
		Short: "Run an LLM agent's tool calls: repaired, gated, retried and recorded",
		Example: `  sidecar serve
  sidecar tools
  sidecar call read_file '{"path": "README.md"}'`,
		Version:       tool.Version,
		SilenceUsage:  true,
		SilenceErrors: true,
	}
	root.AddCommand(
		serveCommand(),
		runCommand(),
		mcpCommand(),
		apisCommand(),
		loginCommand(),
		logoutCommand(),
		addressCommand(),
		toolsCommand(),
		callCommand(),
		buildCommand(),
		historyCommand(),
		resolveCommand(),
		undoCommand(),
		eraseCommand(),
		acceptLossCommand(),
		approvalsCommand(),
		approveCommand(),
		denyCommand(),
		denialsCommand(),
		grantsCommand(),
		quotasCommand(),
		consoleCommand(),
		policyCommand(),
		initCommand(),
		doctorCommand(),
		healthCommand(),
		wasmCommand(),
		versionCommand(),
	)
	err := root.Execute()
	if code, ok := errors.AsType[exitError](err); ok {
		os.Exit(int(code))
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "sidecar:", text.Visible(status.Convert(err).Message()))
		os.Exit(2)
	}
}
