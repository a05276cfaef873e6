package main

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"os"
	"strings"
	"text/tabwriter"

	"github.com/spf13/cobra"
	"golang.org/x/term"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"

	toolsidecar "github.com/toolsidecar/toolsidecar/clients/go"
	"github.com/toolsidecar/toolsidecar/internal/serve/server"
	"github.com/toolsidecar/toolsidecar/internal/store/statedir"
	"github.com/toolsidecar/toolsidecar/internal/tool/text"
)

// client is a command's way to a running sidecar, and to its own output.
type client struct {
	*toolsidecar.Client
	options   toolsidecar.Options
	tokenFile string
	json      bool
}

// withClient gives a command the flags that find a sidecar, and runs it connected in a role.
func withClient(cmd *cobra.Command, role server.Role, run func(ctx context.Context, c *client, args []string) error) *cobra.Command {
	c := &client{options: toolsidecar.Options{Operator: role == server.Operator}}
	flags := cmd.Flags()
	flags.StringVar(&c.options.Address, "address", "", "the sidecar's `address` (default $SIDECAR_ADDRESS, or the state folder's socket)")
	flags.StringVar(&c.options.StateDir, "state-dir", "", "the sidecar's state `folder` (default $SIDECAR_STATE_DIR, or the workspace's)")
	flags.StringVar(&c.options.Workspace, "workspace", "", "the sidecar's workspace `folder` (default: the current one)")
	flags.StringVar(&c.tokenFile, "token-file", "", "read the token from this `file` (default: $SIDECAR_TOKEN, or the state folder's)")
	flags.BoolVar(&c.json, "json", false, "print JSON")
	cmd.RunE = func(cmd *cobra.Command, args []string) (err error) {
		if c.tokenFile != "" {
			if c.options.Token, err = statedir.ReadLine(c.tokenFile); err != nil {
				return err
			}
		}
		if c.Client, err = toolsidecar.Dial(cmd.Context(), c.options); err != nil {
			return err
		}
		defer c.Close()
		return run(cmd.Context(), c, args)
	}
	return cmd
}

// show ends a command that made one request: with its error, with the response as JSON, or with the lines for a person.
// A tab in a line starts the next column.
func (c *client) show(response proto.Message, err error, lines ...string) error {
	if err != nil {
		return err
	}
	if c.json {
		return printJSON(response)
	}
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	for _, line := range lines {
		fmt.Fprintln(table, line)
	}
	return table.Flush()
}

// row is a line for show.
func row(cells ...string) string { return strings.Join(cells, "\t") }

// printJSON prints a message on one line, with the contract's field names.
func printJSON(m proto.Message) error {
	data, err := protojson.MarshalOptions{UseProtoNames: true}.Marshal(m)
	if err != nil {
		return err
	}
	var line bytes.Buffer
	if err := json.Compact(&line, data); err != nil {
		return err
	}
	_, err = fmt.Println(line.String())
	return err
}

// printText prints what a model or tool wrote, so that it cannot steer a terminal.
func printText(s string) {
	if term.IsTerminal(int(os.Stdout.Fd())) {
		s = text.Visible(strings.ReplaceAll(s, "\r\n", "\n"))
	}
	fmt.Println(strings.TrimSuffix(s, "\n"))
}

// cell fits what a model or tool wrote into a column of a table.
func cell(s string, width int) string { return text.Clip(text.VisibleLine(text.Clip(s, width)), width) }

// word is an enum value as the commands show it: "approval_required" for CALL_STATUS_APPROVAL_REQUIRED.
func word(value fmt.Stringer, prefix string) string {
	return strings.ToLower(strings.TrimPrefix(value.String(), prefix))
}
