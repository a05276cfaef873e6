// Command loop is a whole agent on OpenAI's Go SDK. With OPENAI_API_KEY set, run it with
//
//	sidecar run -- go run ./examples/loop
package main

import (
	"context"
	"encoding/json"
	"fmt"
	"log"

	"github.com/openai/openai-go/v3"
	"github.com/openai/openai-go/v3/option"

	toolsidecar "github.com/toolsidecar/toolsidecar/clients/go"
)

func main() {
	ctx := context.Background()
	client, err := toolsidecar.Dial(ctx, toolsidecar.Options{})
	if err != nil {
		log.Fatal(err)
	}
	answer, err := converse(ctx, openai.NewClient(), client.Session(toolsidecar.SessionOptions{Builtins: []string{"list_dir", "read_file"}}))
	if client.Close(); err != nil {
		log.Fatal(err)
	}
	fmt.Println(answer)
}

func converse(ctx context.Context, model openai.Client, session *toolsidecar.Session) (string, error) {
	messages := []json.RawMessage{[]byte(`{"role": "user", "content": "What is in this folder?"}`)}
	for {
		tools, err := session.ToolDefinitions(ctx, "openai")
		if err != nil {
			return "", err
		}
		reply, err := model.Chat.Completions.New(ctx, openai.ChatCompletionNewParams{Model: "gpt-4.1"},
			option.WithJSONSet("messages", messages), option.WithJSONSet("tools", tools))
		if err != nil {
			return "", err
		}
		turn, err := session.Respond(ctx, reply.RawJSON(), nil)
		if err != nil || len(turn.GetResults()) == 0 {
			return reply.Choices[0].Message.Content, err
		}
		messages = append(messages, turn.Messages...)
	}
}
