"""Node ids and names, as users and other frameworks give them."""

import hashlib

from flwr_freerider.errors import FreeRiderError


def as_node_id(value: object) -> int:
    """Reports and JSON give node ids as text, so that is taken too."""
    if not str(value).isdecimal():
        raise FreeRiderError(f"{value!r} is not a node id: those are whole numbers")
    return int(str(value))


def id_for(name: str) -> int:
    """A stable node id for a client that has only a name."""
    return int.from_bytes(hashlib.sha256(name.encode(errors="surrogatepass")).digest()[:8])
