package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	pb "github.com/toolsidecar/toolsidecar/gen/toolsidecar/v1"
	"github.com/toolsidecar/toolsidecar/internal/serve/server"
	"github.com/toolsidecar/toolsidecar/internal/tool/text"
	"github.com/toolsidecar/toolsidecar/internal/tools/wasm"
	"github.com/toolsidecar/toolsidecar/internal/tools/wasm/guest"
)

func wasmCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "wasm",
		Short: "Write, install and remove WASM tools",
		Example: `  sidecar wasm new go wordcount
  sidecar wasm add wordcount.wasm
  sidecar wasm list`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	cmd.AddCommand(wasmNewCommand(), wasmAddCommand(), wasmListCommand(), wasmRemoveCommand())
	return cmd
}

func wasmNewCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "new go|rust FOLDER",
		Short:   "Write a project for a new tool",
		Example: "  sidecar wasm new rust wordcount",
		Args:    cobra.ExactArgs(2),
		RunE: func(_ *cobra.Command, args []string) error {
			project, ok := map[string]guest.Project{"go": guest.Go, "rust": guest.Rust}[args[0]]
			if !ok {
				return fmt.Errorf("the language must be go or rust, not %q", args[0])
			}
			dir := args[1]
			if entries, _ := os.ReadDir(dir); len(entries) > 0 { // Any other fault shows when it is written.
				return fmt.Errorf("%s is not empty; name a new folder", dir)
			}
			if err := project.Write(dir); err != nil {
				return err
			}
			name := filepath.Base(dir)
			if wasm.CheckName(name) != nil {
				name = "NAME"
			}
			fmt.Printf("Edit %s, and then:\n  cd %s\n  %s\n  sidecar wasm add %s --name %s --capabilities capabilities.json --workspace %s\n",
				filepath.Join(dir, project.Entry), text.ShellWord(dir), project.Build, project.Artifact, name, `"$OLDPWD"`)
			return nil
		},
	}
}

func wasmAddCommand() *cobra.Command {
	var name, capabilitiesFile string
	cmd := withClient(&cobra.Command{
		Use:   "add FILE",
		Short: "Install a tool, or replace the one of that name",
		Example: `  sidecar wasm add weather.wasm --capabilities weather.capabilities.json
  sidecar wasm add target/wasm32-wasip2/release/tool.wasm --name weather`,
		Args: cobra.ExactArgs(1),
	}, server.Operator, func(ctx context.Context, c *client, args []string) error {
		module, err := wasm.ReadModule(args[0])
		if err != nil {
			return err
		}
		stem := strings.TrimSuffix(args[0], ".wasm")
		file := cmp.Or(capabilitiesFile, stem+".capabilities.json")
		data, err := wasm.ReadModule(file)
		if err != nil && (capabilitiesFile != "" || !errors.Is(err, fs.ErrNotExist)) {
			return err
		}
		// Read here, since the file may be in UTF-16 and a request holds only UTF-8.
		capabilities, warnings, err := wasm.ParseCapabilities(file, data)
		if err != nil {
			return err
		}
		response, err := c.InstallTool(ctx, &pb.InstallToolRequest{Name: cmp.Or(name, filepath.Base(stem)), Wasm: module, CapabilitiesJson: capabilities.String()})
		if err != nil {
			return err
		}
		t := response.GetTool()
		for _, warning := range t.GetWarnings() {
			if !strings.HasPrefix(warning, wasm.CapabilitiesName) { // Those were given above, with the file's own lines.
				warnings = append(warnings, warning)
			}
		}
		if t.Warnings = warnings; c.json {
			return printJSON(response)
		}
		verb := "Installed"
		if response.GetReplaced() {
			verb = "Replaced"
		}
		fmt.Printf("%s %s, with the capabilities %s\n", verb, t.GetName(), text.VisibleLine(t.GetCapabilitiesJson()))
		for _, warning := range warnings {
			fmt.Println("warning:", text.VisibleLine(warning))
		}
		return nil
	})
	cmd.Flags().StringVar(&name, "name", "", "the tool's `name` (default: the file's, without .wasm)")
	cmd.Flags().StringVar(&capabilitiesFile, "capabilities", "", "grant what this `file` lists (default: the .capabilities.json beside FILE, or nothing)")
	return cmd
}

func wasmListCommand() *cobra.Command {
	return withClient(&cobra.Command{
		Use:     "list",
		Short:   "List the installed tools with their capabilities, and the files that did not load",
		Example: "  sidecar wasm list --json",
		Args:    cobra.NoArgs,
	}, server.Operator, func(ctx context.Context, c *client, _ []string) error {
		all, request := &pb.ListInstalledToolsResponse{}, &pb.ListInstalledToolsRequest{}
		for more := true; more; more = request.GetPageToken() != "" {
			page, err := c.ListInstalledTools(ctx, request)
			if err != nil {
				return err
			}
			all.Tools, request.PageToken = append(all.Tools, page.GetTools()...), page.GetNextPageToken()
		}
		lines := []string{row("NAME", "EFFECT", "SHA-256", "CAPABILITIES")}
		for _, t := range all.GetTools() {
			effect := "may write"
			if t.GetError() != "" {
				effect = "not loaded"
			} else if t.GetReadOnly() {
				effect = "reads"
			}
			lines = append(lines, row(cell(t.GetName(), 128), effect, text.Head(t.GetSha256(), 12), text.VisibleLine(cmp.Or(t.GetError(), t.GetCapabilitiesJson()))))
		}
		return c.show(all, nil, lines...)
	})
}

func wasmRemoveCommand() *cobra.Command {
	return withClient(&cobra.Command{
		Use:     "remove NAME",
		Short:   "Remove a tool and its files",
		Example: "  sidecar wasm remove weather",
		Args:    cobra.ExactArgs(1),
	}, server.Operator, func(ctx context.Context, c *client, args []string) error {
		response, err := c.RemoveTool(ctx, &pb.RemoveToolRequest{Name: args[0]})
		return c.show(response, err, "Removed "+text.VisibleLine(args[0]))
	})
}
