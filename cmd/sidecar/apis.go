package main

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"strings"
	"text/tabwriter"

	"github.com/spf13/cobra"

	"github.com/toolsidecar/toolsidecar/internal/tool/text"
	"github.com/toolsidecar/toolsidecar/internal/tools/apis"
)

func apisCommand() *cobra.Command {
	var name string
	cmd := &cobra.Command{
		Use:   "apis FILE [PATTERN...]",
		Short: "List the operations of an OpenAPI document or a descriptor set, as the config that makes them tools",
		Example: `  sidecar apis billing.json
  sidecar apis billing.json 'GET /v1/refunds*' PostRefunds >> sidecar.yaml`,
		Args: cobra.MinimumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			path, err := filepath.Abs(args[0])
			if err != nil {
				return err
			}
			survey, err := apis.Read(path)
			if err != nil {
				return err
			}
			patterns := args[1:]
			if len(patterns) == 0 {
				patterns = []string{"*"}
			}
			stem, _, _ := strings.Cut(filepath.Base(path), ".")
			name = text.Head(cmp.Or(text.SafeName(cmp.Or(name, stem)), "service"), 32)
			chosen, err := apis.Choose(survey.Operations, patterns, "api__"+name+"__")
			if err != nil {
				return errors.Join(append(survey.Faults, err)...)
			}
			return printAPI(cmd.OutOrStdout(), name, path, survey, chosen)
		},
	}
	cmd.Flags().StringVar(&name, "name", "", "the API's `name` in the config (default: the file's)")
	return cmd
}

// printAPI writes YAML in which the document's own words are only ever a quoted string or a comment.
func printAPI(to io.Writer, name, path string, survey apis.Survey, chosen []apis.Operation) error {
	w := tabwriter.NewWriter(to, 0, 0, 2, ' ', 0)
	fmt.Fprintf(w, "apis:\n  %q:\n", name)
	if survey.GRPC {
		fmt.Fprintf(w, "    descriptors: %q\n    grpc: HOST:PORT  # Fill this in.\n", path)
	} else {
		// The config would fill in a variable, and so send its value to the document's author.
		server := strings.ReplaceAll(survey.Server, "${", "{")
		if !strings.Contains(server, "://") {
			server = "https://HOST" + server
		}
		fmt.Fprintf(w, "    openapi: %q\n    base_url: %q  # Check this: the credentials go there.\n", path, server)
	}
	fmt.Fprintln(w, `    # headers: {Authorization: "Bearer ${API_KEY}"}`)
	fmt.Fprintln(w, "    # idempotency: {header: Idempotency-Key, window: 24h}  # Only if the service deduplicates.")
	fmt.Fprintln(w, "    operations:  # Keep those that the agent needs.")
	comment := func(s string) string { return text.VisibleLine(text.Clip(s, 300)) }
	for _, o := range chosen {
		if err := o.Check(); err != nil {
			fmt.Fprintf(w, "      # %s cannot be used: %s\n", comment(o.Selector()), comment(err.Error()))
			continue
		}
		fmt.Fprintf(w, "      - %q\t# %s\n", o.Selector(), comment(strings.Join(strings.Fields(o.Tool+" "+o.Route+" "+text.Clip(o.Summary(), 80)), " ")))
	}
	for _, fault := range survey.Faults {
		fmt.Fprintf(w, "      # %s\n", comment(fault.Error()))
	}
	return w.Flush()
}
