"""Call a tool with nothing but the generated stubs: call.py ADDRESS TOOL ARGUMENTS."""

import sys

import grpc
from toolsidecar.v1 import sidecar_pb2, sidecar_pb2_grpc


def main(address: str, tool: str, arguments: str) -> int:
    with grpc.insecure_channel(address) as channel:
        sidecar = sidecar_pb2_grpc.SidecarServiceStub(channel)
        result = sidecar.ExecuteTool(sidecar_pb2.ExecuteToolRequest(tool=tool, arguments=arguments)).result
    print(result.text)
    return 0 if result.status == sidecar_pb2.CALL_STATUS_OK else 1


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
