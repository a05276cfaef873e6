package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"

	"github.com/toolsidecar/toolsidecar/internal/app/cli/policytest"
	"github.com/toolsidecar/toolsidecar/internal/app/daemon"
	"github.com/toolsidecar/toolsidecar/internal/parse/document"
	"github.com/toolsidecar/toolsidecar/internal/tool/text"
)

func policyCommand() *cobra.Command {
	var (
		options daemon.Options
		asJSON  bool
	)
	test := &cobra.Command{
		Use:   "test FILE",
		Short: "Check a file of calls and expected decisions against a config",
		Long: `Check a file of calls and expected decisions against a config. It starts the config's MCP
servers to read their schemas, and runs no tool. The file looks like this:

  config: sidecar.yaml
  tests:
    - name: pushing asks
      tool: exec_command
      arguments: {cmd: "git push"}
      session: {principal: ci}
      expect: ask          # allow, ask or deny
    - name: a second refund on one day asks
      earlier:             # each step is a tool, user, untrusted or wait
        - {tool: refund, arguments: {amount: 400}, output: done}
        - {wait: 2h}
      tool: refund
      arguments: {amount: 200}
      expect: ask
  tools:                   # the agent's own functions, where their schemas matter
    refund: {schema: {type: object, properties: {amount: {type: number}}}}`,
		Example: "  sidecar policy test policy_test.yaml --config sidecar.yaml",
		Args:    cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			var file policytest.File
			if _, err := document.Load(args[0], &file); err != nil {
				return err
			}
			if file.Config != "" && !cmd.Flags().Changed("config") {
				if options.ConfigFile = file.Config; !filepath.IsAbs(file.Config) {
					options.ConfigFile = filepath.Join(filepath.Dir(args[0]), file.Config)
				}
			}
			switch {
			case len(file.Tests) == 0:
				return fmt.Errorf("%s has no tests; `sidecar policy test --help` shows the format", args[0])
			case options.ConfigFile == "":
				return errors.New("no config to test; pass --config, or write config: PATH in the file")
			}
			options.Log = newLogger(slog.LevelWarn)
			outcomes, err := file.Run(cmd.Context(), options)
			if err != nil {
				return err
			}
			return printOutcomes(outcomes, asJSON)
		},
	}
	addConfigFlags(test, &options)
	test.Flags().BoolVar(&asJSON, "json", false, "print JSON")
	cmd := &cobra.Command{Use: "policy", Short: "Try a policy before it bites", Example: test.Example}
	cmd.AddCommand(test, replayCommand())
	return cmd
}

func printOutcomes(outcomes []policytest.Outcome, asJSON bool) error {
	failed, report := 0, ""
	for _, o := range outcomes {
		line := "ok    " + o.Name
		if !o.Passed {
			failed, line = failed+1, fmt.Sprintf("FAIL  %s: want %s, got %s. %s", o.Name, o.Want, o.Got, o.Reason)
		}
		if o.Note != "" {
			line += " (" + o.Note + ")"
		}
		report += text.VisibleLine(line) + "\n"
	}
	if !asJSON {
		fmt.Printf("%s%d passed, %d failed\n", report, len(outcomes)-failed, failed)
	} else if err := json.NewEncoder(os.Stdout).Encode(map[string]any{"tests": outcomes}); err != nil {
		return err
	}
	if failed > 0 {
		return exitError(1)
	}
	return nil
}
