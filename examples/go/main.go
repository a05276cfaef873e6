// Command go offers a Go function as a tool, and calls it as a careless model would. Run it with
//
//	sidecar run -- go run ./examples/go
package main

import (
	"context"
	"fmt"
	"log"

	toolsidecar "github.com/toolsidecar/toolsidecar/clients/go"
)

func main() {
	if err := run(context.Background()); err != nil {
		log.Fatal(err)
	}
}

type place struct {
	City string `json:"city" jsonschema:"The city's name."`
}

func run(ctx context.Context) error {
	client, err := toolsidecar.Dial(ctx, toolsidecar.Options{})
	if err != nil {
		return err
	}
	defer client.Close()
	weather := toolsidecar.Tool{Name: "weather", Description: "The weather in a city.", ReadOnly: true}
	err = toolsidecar.Register(client, weather, func(_ context.Context, p place) (string, error) {
		return "Rain in " + p.City + ".", nil
	})
	if err != nil {
		return err
	}
	session := client.Session(toolsidecar.SessionOptions{})
	result, err := session.Execute(ctx, toolsidecar.Call{Tool: "functions.Weather", Arguments: "{'city': 'Oslo'}"})
	if err != nil {
		return err
	}
	fmt.Println(result.GetStatus(), result.GetText())
	return nil
}
