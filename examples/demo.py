"""A scripted agent that gets things wrong, and what the sidecar makes of each call. Run `make demo`."""

import tempfile
import textwrap

from toolsidecar import Result, Sidecar, ToolError, current_call
from toolsidecar.v1.sidecar_pb2 import Escalation

SCRIPT = [
    ("The model invents a name.", "fetch_order_details", '{"order_id": 1042}'),
    ("It tries again, carelessly, and the shop is busy.", "functions.GetOrder", "{'orderId': '1042',}"),
    ("Its output is cut off in the middle of an amount.", "refund", '{"order_id": 1042, "cents": 49'),
    ("It sends the whole call, which needs approval.", "refund", '{"order_id": 1042, "cents": 4900}'),
]

refunds: list[int] = []


def get_order(order_id: int) -> dict[str, object]:
    """Look up an order."""
    if current_call().attempt == 1:
        say("shop", "busy, try again")
        raise ToolError("the shop is busy", category="service_unavailable", retryable=True)
    return {"order_id": order_id, "item": "kettle", "cents": 4900}


def refund(order_id: int, cents: int) -> str:
    """Pay an order back."""
    refunds.append(cents)
    return f"Refunded {cents / 100:.2f} for order {order_id}."


def operator(escalation: Escalation) -> bool:
    say("operator", f"is asked about {escalation.tool} {escalation.arguments}, and approves")
    return True


def say(who: str, text: str) -> None:
    lines = [part for line in text.splitlines() for part in textwrap.wrap(line, 86)]
    print(f"   {who:<9} " + ("\n" + " " * 13).join(lines))


def show(result: Result) -> None:
    if result.repairs:
        say("repaired", ", ".join(repair.kind for repair in result.repairs))
    note = " (replayed)" if result.replayed else f" (attempt {result.attempts})" * (result.attempts > 1)
    say(result.status.name, result.text + note)
    print()


def main() -> None:
    with tempfile.TemporaryDirectory() as state, Sidecar.start(state_dir=state) as sidecar:
        sidecar.tool(get_order, read_only=True)
        sidecar.tool(refund, needs_approval=True)
        session = sidecar.session(on_approval=operator)
        for step, (story, name, arguments) in enumerate(SCRIPT, 1):
            print(f"{step}. {story}")
            say("model", f"{name} {arguments}")
            show(session.execute(name, arguments, idempotency_key=f"step-{step}"))
        print(f"{step + 1}. The agent loses the answer, and sends that call again with the same key.")
        show(session.execute(name, arguments, idempotency_key=f"step-{step}"))
    print(f"Refunds paid: {len(refunds)}")


if __name__ == "__main__":
    main()
