"""Generate the Python stubs from a descriptor set: generate_python.py DESCRIPTORS OUT_DIR.

The validation rules are taken out first, so that the stubs need only grpcio and protobuf.
"""

import os
import sys
import tempfile
from pathlib import Path

from google.protobuf import descriptor_pb2
from grpc_tools import protoc

RULES = "buf/validate/validate.proto"


def strip_rules(message: descriptor_pb2.DescriptorProto) -> None:
    for element in (message, *message.field, *message.oneof_decl):
        element.options.DiscardUnknownFields()
        if not element.options.ByteSize():
            element.ClearField("options")
    for nested in message.nested_type:
        strip_rules(nested)


def main(descriptors: str, out: str) -> int:
    files = descriptor_pb2.FileDescriptorSet.FromString(Path(descriptors).read_bytes())
    ours = [file for file in files.file if file.package.startswith("toolsidecar.")]
    for file in ours:
        if RULES in file.dependency:
            file.dependency.remove(RULES)
        for message in file.message_type:
            strip_rules(message)
    os.environ["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    with tempfile.NamedTemporaryFile() as stripped:
        stripped.write(files.SerializeToString())
        stripped.flush()
        outputs = [f"--{kind}_out={out}" for kind in ("python", "grpc_python", "mypy", "mypy_grpc")]
        names = [file.name for file in ours]
        return int(protoc.main(["protoc", f"--descriptor_set_in={stripped.name}", *outputs, *names]))


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
