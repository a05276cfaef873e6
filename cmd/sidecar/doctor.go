package main

import (
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/toolsidecar/toolsidecar/internal/app/cli/doctor"
	"github.com/toolsidecar/toolsidecar/internal/app/daemon"
	"github.com/toolsidecar/toolsidecar/internal/tool/text"
)

func doctorCommand() *cobra.Command {
	var (
		options daemon.Options
		asJSON  bool
	)
	cmd := &cobra.Command{
		Use:   "doctor",
		Short: "Check the config, the sandbox, each MCP server and the builder",
		Long: "Check the config, the sandbox, each MCP server and the builder, and give the fix for each fault.\n" +
			"The exit code is 1 if the config asks for something that does not work.",
		Example: "  sidecar doctor --config sidecar.yaml",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			findings := doctor.Examine(cmd.Context(), options)
			if !asJSON {
				printFindings(findings)
			} else if err := json.NewEncoder(os.Stdout).Encode(map[string]any{"findings": findings}); err != nil {
				return err
			}
			if slices.ContainsFunc(findings, func(f doctor.Finding) bool { return f.Level == doctor.Fault }) {
				return exitError(1)
			}
			return nil
		},
	}
	addConfigFlags(cmd, &options)
	cmd.Flags().BoolVar(&asJSON, "json", false, "print JSON")
	return cmd
}

func printFindings(findings []doctor.Finding) {
	const indent = "\n           "
	for _, f := range findings {
		if f.Fix != "" {
			f.Detail += "\nFix: " + f.Fix
		}
		fmt.Printf("%-8s %s\n", f.Level, strings.ReplaceAll(text.Visible(f.Subject+": "+f.Detail), "\n", indent))
	}
}
