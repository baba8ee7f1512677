"""Which sites may join, and under which names."""

import json
import re
from pathlib import Path

from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import (
    Encoding,
    PublicFormat,
    load_ssh_public_key,
)

from flwr_freerider.deploy.superlink import Node, SuperLink
from flwr_freerider.errors import FreeRiderError
from flwr_freerider.storage import replacing

NAME = re.compile(r"\w[\w.-]{0,62}")
REMOVED = "unregistered"


def add(link: SuperLink, name: str, public_key: bytes) -> None:
    """Register an OpenSSH public key. Doing so again changes nothing, and undoes no removal."""
    if not NAME.fullmatch(name):
        raise FreeRiderError(f"{name!r} cannot name a site. Use up to 63 letters, digits and . _ -")
    key = _as_pem(name, public_key)
    nodes = link.nodes()
    if holder := next((node for node in nodes if node.key == key), None):
        if holder.name != name:
            raise FreeRiderError(f"This key belongs to {holder.name}. Each site needs its own.")
    elif _member(nodes, name):
        raise FreeRiderError(
            f"{name} is registered with another key. A new key is a new identity with a clean "
            "record: if you mean to grant that, remove the site first."
        )
    else:
        link.register(name, key)


def remove(link: SuperLink, name: str) -> None:
    """Refuse a site's key for good."""
    node = _member(link.nodes(), name)
    if node is None:
        raise FreeRiderError(f"No site is registered as {name}.")
    link.unregister(node.id)


def save_names(nodes: list[Node], path: Path) -> None:
    """Write the names for the ServerApp to show. Removed sites stay, as they do in the ledger."""
    with replacing(path) as file:
        file.write(json.dumps({str(node.id): node.name for node in nodes}, indent=1).encode())


def _member(nodes: list[Node], name: str) -> Node | None:
    return next((node for node in nodes if node.name == name and node.status != REMOVED), None)


def _as_pem(name: str, public_key: bytes) -> bytes:
    problem = f"The key for {name} is not an ECDSA public key in OpenSSH format (ecdsa-sha2-...)."
    try:
        key = load_ssh_public_key(public_key.decode("utf-8-sig").strip().encode())
    except (ValueError, UnsupportedAlgorithm) as error:
        raise FreeRiderError(problem) from error
    if not isinstance(key, ec.EllipticCurvePublicKey):
        raise FreeRiderError(problem)
    return key.public_bytes(Encoding.PEM, PublicFormat.SubjectPublicKeyInfo)
