"""Prints the median microseconds of a read by the bare stub, by a session, and of a hosted function."""

import itertools
import json
import statistics
import sys
import time
from collections.abc import Callable

from toolsidecar import Sidecar
from toolsidecar.v1 import sidecar_pb2 as pb

serial = itertools.count()


def message() -> dict[str, str]:
    return {"message": f"hello {next(serial)}"}


def medians(*works: Callable[[], bool]) -> list[float]:
    """The works take turns, and the first round warms up."""
    times: list[list[float]] = [[] for _ in works]
    for turn in range(16):
        for work, taken in zip(works, times, strict=True):
            for _ in range(200):
                start = time.perf_counter()
                if not work():
                    raise SystemExit("a call failed")
                if turn:
                    taken.append((time.perf_counter() - start) * 1e6)
    return [statistics.median(taken) for taken in times]


def main(state_dir: str) -> None:
    with Sidecar.connect(state_dir=state_dir) as sidecar:

        @sidecar.tool(read_only=True)
        def echo(message: str) -> str:
            """Give the message back."""
            return message

        stub, metadata, session = sidecar.stub, sidecar.metadata(), sidecar.session()

        def bare() -> bool:
            request = pb.ExecuteToolRequest(tool="mcp__echo__read", arguments=json.dumps(message()))
            return stub.ExecuteTool(request, metadata=metadata).result.status == pb.CALL_STATUS_OK

        figures = medians(
            bare,
            lambda: session.execute("mcp__echo__read", message()).ok,
            lambda: session.execute("echo", message()).ok,
        )
    sys.stdout.write(" ".join(map(str, figures)))


if __name__ == "__main__":
    main(sys.argv[1])
