package main

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"github.com/toolsidecar/toolsidecar/internal/app/config"
	"github.com/toolsidecar/toolsidecar/internal/tool/text"
)

func initCommand() *cobra.Command {
	var schemaOnly bool
	cmd := &cobra.Command{
		Use:   "init [FILE]",
		Short: "Write a short config, and its JSON Schema for editors",
		Example: `  sidecar init && sidecar serve --config sidecar.yaml
  sidecar init --schema > sidecar.schema.json`,
		Args: cobra.MaximumNArgs(1),
		RunE: func(_ *cobra.Command, args []string) error {
			if schemaOnly {
				_, err := os.Stdout.Write(config.Schema)
				return err
			}
			path := append(args, "sidecar.yaml")[0]
			if strings.EqualFold(filepath.Ext(path), ".json") {
				return fmt.Errorf("init writes YAML, and %s would be read as JSON; name a .yaml file", path)
			}
			f, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o644)
			if errors.Is(err, fs.ErrExist) {
				return fmt.Errorf("%s exists and was left alone; name another file", path)
			} else if err != nil {
				return err
			}
			_, err = f.Write(config.Starter)
			if err = errors.Join(err, f.Close(), os.WriteFile(filepath.Join(filepath.Dir(path), "sidecar.schema.json"), config.Schema, 0o644)); err != nil {
				return err
			}
			fmt.Printf("Wrote %s, and sidecar.schema.json beside it. Use it with: sidecar serve --config %[2]s\n", path, text.ShellWord(path))
			return nil
		},
	}
	cmd.Flags().BoolVar(&schemaOnly, "schema", false, "only print the JSON Schema")
	return cmd
}
