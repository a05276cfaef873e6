"""For the receiver of a webhook that `remote_trigger` or `approval.webhook` signed."""

from __future__ import annotations

import hmac
from typing import Literal


def verify_signature(
    body: bytes | str,
    signature: str | None,
    secret: bytes | str,
    algorithm: Literal["sha256", "sha512", "sha1"] = "sha256",
) -> bool:
    """Check a header of the form "sha256=HEX" or "HEX" against the raw body, in constant time.

    The receiver chooses the algorithm, never the header. A missing or malformed header is False.
    """
    if not secret:
        raise ValueError("the secret is empty, so anybody could sign")
    if not signature or not signature.isascii():
        return False
    key = secret.encode() if isinstance(secret, str) else secret
    digest = hmac.new(key, body.encode() if isinstance(body, str) else body, algorithm).hexdigest()
    return hmac.compare_digest(signature.strip().lower().removeprefix(algorithm + "="), digest)
