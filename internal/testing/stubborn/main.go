// Command stubborn is the Go client's part in `make stubborn`. For each line of JSON on its standard input, it
// answers a model's response in a session, and prints the messages.
package main

import (
	"context"
	"encoding/json"
	"fmt"
	"log"
	"net/http"
	"os"
	"time"

	toolsidecar "github.com/toolsidecar/toolsidecar/clients/go"
)

type order struct {
	Order int    `json:"order"`
	Note  string `json:"note,omitempty"`
}

// bankError has the shape of an SDK's error.
type bankError struct{ StatusCode int }

func (e *bankError) Error() string { return fmt.Sprint("the bank said ", e.StatusCode) }

func ask(ctx context.Context, method string, o order) (answer any, err error) {
	request, err := http.NewRequestWithContext(ctx, method, fmt.Sprintf("http://%s/%d", os.Getenv("BANK"), o.Order), nil)
	if err != nil {
		return nil, err
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return nil, &bankError{response.StatusCode}
	}
	err = json.NewDecoder(response.Body).Decode(&answer)
	return answer, err
}

func run(ctx context.Context) error {
	client, err := toolsidecar.Dial(ctx, toolsidecar.Options{ReconnectTimeout: 2 * time.Minute})
	if err != nil {
		return err
	}
	defer client.Close()
	for name, method := range map[string]string{"refund": http.MethodPost, "find_refund": http.MethodGet} {
		spec := toolsidecar.Tool{Name: name, ReadOnly: method == http.MethodGet}
		if err := toolsidecar.Register(client, spec, func(ctx context.Context, o order) (any, error) { return ask(ctx, method, o) }); err != nil {
			return err
		}
	}
	for lines := json.NewDecoder(os.Stdin); lines.More(); {
		var line struct {
			Session, Principal string
			Response           json.RawMessage
		}
		if err := lines.Decode(&line); err != nil {
			return err
		}
		turn, err := client.Session(toolsidecar.SessionOptions{ID: line.Session, Principal: line.Principal}).Respond(ctx, string(line.Response), nil)
		if err != nil {
			return err
		}
		fmt.Println(turn.GetMessagesJson())
	}
	return nil
}

func main() {
	if err := run(context.Background()); err != nil {
		log.Fatal(err)
	}
}
