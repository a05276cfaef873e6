//go:build !wasip1

package sidecar

import (
	"errors"
	"time"
)

var errNoHost = errors.New("there is no sidecar outside WebAssembly")

func log(uint32, string)                    {}
func nowMillis() uint64                     { return uint64(time.Now().UnixMilli()) }
func readFile(string) (string, bool)        { return "", false }
func send(Request) (Response, error)        { return Response{}, errNoHost }
func invoke(string, string) (string, error) { return "", errNoHost }
func secretExists(string) uint32            { return 0 }
