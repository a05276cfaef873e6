"""Run it twice. It crashes in the middle of a refund, and does not pay again."""

import os

from toolsidecar import Sidecar


def refund(order: int) -> str:
    """Pay an order back."""
    print("paying", order, flush=True)
    os._exit(1)  # The process dies before anybody has heard of the payment.


with Sidecar.start() as sidecar:
    sidecar.tool(refund)
    print(sidecar.session().execute("refund", '{"order": 17}').text)
