// Command go calls a tool with nothing but the generated stubs. Its arguments: ADDRESS TOOL ARGUMENTS.
package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"

	pb "github.com/toolsidecar/toolsidecar/gen/toolsidecar/v1"
)

func main() {
	if len(os.Args) != 4 {
		log.Fatal("arguments: ADDRESS TOOL ARGUMENTS")
	}
	if err := call(os.Args[1], os.Args[2], os.Args[3]); err != nil {
		log.Fatal(err)
	}
}

func call(address, tool, arguments string) error {
	conn, err := grpc.NewClient(address, grpc.WithTransportCredentials(insecure.NewCredentials()))
	if err != nil {
		return err
	}
	defer conn.Close()
	response, err := pb.NewSidecarServiceClient(conn).ExecuteTool(context.Background(), &pb.ExecuteToolRequest{Tool: tool, Arguments: arguments})
	if err != nil {
		return err
	}
	if response.GetResult().GetStatus() != pb.CallStatus_CALL_STATUS_OK {
		return errors.New(response.GetResult().GetText())
	}
	fmt.Println(response.GetResult().GetText())
	return nil
}
