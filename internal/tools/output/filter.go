package output

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strings"
	"time"

	"github.com/itchyny/gojq"

	"github.com/toolsidecar/toolsidecar/internal/tool/text"
)

const (
	// maxFilteredBytes bounds what a query or a pattern gives.
	maxFilteredBytes = 16 << 20
	// A line that is longer than maxLineBytes is shown as the surroundings of each match.
	maxLineBytes, surroundingBytes = 1000, 150
)

// A filter picks from an input: first by the query, and then by the pattern.
type filter struct {
	Query, Pattern, Input string
	// Patience is how long it may take.
	Patience time.Duration
}

func (f filter) apply() (picked string, err error) {
	picked = f.Input
	if f.Query != "" {
		picked, err = evaluate(f.Query, picked)
	}
	if f.Pattern != "" && err == nil {
		picked, err = grep(f.Pattern, picked)
	}
	return picked, err
}

var errTooMuch = fmt.Errorf("that gives more than %d MiB; ask for less", maxFilteredBytes>>20)

// evaluate runs a jq expression on each JSON value of the input, and gives one value a line. With no
// options, gojq has no environment, no modules and no further input.
func evaluate(expression, input string) (string, error) {
	query, err := gojq.Parse(expression)
	if err != nil {
		return "", fmt.Errorf("query is no jq expression: %w", err)
	}
	code, err := gojq.Compile(query)
	if err != nil {
		return "", fmt.Errorf("query cannot be used: %w", err)
	}
	var out bytes.Buffer
	decoder := json.NewDecoder(strings.NewReader(input))
	decoder.UseNumber()
	for {
		var document any
		if err := decoder.Decode(&document); errors.Is(err, io.EOF) {
			return strings.TrimSuffix(out.String(), "\n"), nil
		} else if err != nil {
			return "", errors.New("the output is not JSON, so query cannot read it; use pattern or offset")
		}
		if err := writeValues(&out, code.Run(document)); err != nil {
			return "", err
		}
	}
}

func writeValues(out *bytes.Buffer, values gojq.Iter) error {
	for value, more := values.Next(); more; value, more = values.Next() {
		if err, failed := value.(error); failed {
			return fmt.Errorf("query failed: %s", text.Clip(err.Error(), 500))
		}
		line, err := gojq.Marshal(value)
		if err != nil {
			return err
		}
		if out.Len()+len(line) > maxFilteredBytes {
			return errTooMuch
		}
		out.Write(line)
		out.WriteByte('\n')
	}
	return nil
}

// grep gives the lines that match, each after its number.
func grep(pattern, input string) (string, error) {
	expression, err := regexp.Compile(pattern)
	if err != nil {
		return "", fmt.Errorf("pattern is no regular expression in RE2's syntax: %w", err)
	}
	var out strings.Builder
	number, offset := 0, 0
	for whole := range strings.Lines(input) {
		number++
		line := strings.TrimRight(whole, "\r\n")
		if len(line) > maxLineBytes {
			writeSurroundings(&out, line, expression.FindAllStringIndex(line, -1), number, offset)
		} else if expression.MatchString(line) {
			fmt.Fprintf(&out, "%d: %s\n", number, line)
		}
		if out.Len() > maxFilteredBytes {
			return "", errTooMuch
		}
		offset += len(whole)
	}
	return strings.TrimSuffix(out.String(), "\n"), nil
}

func writeSurroundings(out *strings.Builder, line string, matches [][]int, number, offset int) {
	shown := 0
	for _, match := range matches {
		if match[1] <= shown {
			continue
		}
		start := len(text.Head(line, max(match[0]-surroundingBytes, 0)))
		piece := text.Head(line[start:], min(match[1]-start+surroundingBytes, maxLineBytes))
		fmt.Fprintf(out, "%d, from byte %d: %s\n", number, offset+start, piece)
		shown = start + len(piece)
	}
}
