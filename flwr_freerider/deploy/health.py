"""The containers' health check. It runs every few seconds, so it uses only the standard library."""

import ssl
import urllib.request
from collections.abc import Iterable
from pathlib import Path

from flwr_freerider.errors import FreeRiderError

TIMEOUT = 5.0


def check(urls: Iterable[str], *, ca: Path) -> None:
    """Raise unless each URL answers with success, under a certificate from `ca` if it is HTTPS."""
    opener = urllib.request.build_opener(
        urllib.request.ProxyHandler({}),  # Docker hands the host's proxy settings to containers.
        urllib.request.HTTPSHandler(context=ssl.create_default_context(cafile=ca)),
    )
    for url in urls:
        try:
            opener.open(url, timeout=TIMEOUT).close()
        except OSError as error:
            raise FreeRiderError(f"{url} is not healthy: {error}") from error
