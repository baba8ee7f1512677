"""Refusing a simulation that cannot fit, before it starts."""

from flwr_freerider.algorithms import ALGORITHMS
from flwr_freerider.errors import FreeRiderError
from flwr_freerider.server.federation import Federation
from flwr_freerider.simulation.limits import available_memory

WORKER_BYTES = 500e6


def check_memory(federation: Federation, local_workers: int) -> None:
    config = federation.config
    model = sum(array.nbytes for array in federation.weights.values())
    keeps_model = ALGORITHMS[config.algorithm].keeps_model
    # Client state counts twice, because a checkpoint holds a copy while it is written.
    needs = {
        "a round's replies": 1.2 * model * config.clients * config.fraction,
        "MOON's previous models": 2 * model / 2 * config.clients * keeps_model,
        "the riders' memories": 2 * 2 * model * config.free_riders,
        "the workers": WORKER_BYTES * local_workers,
    }
    available = available_memory()
    if sum(needs.values()) > available:
        parts = ", ".join(f"{size / 1e9:.1f} GB for {name}" for name, size in needs.items() if size)
        raise FreeRiderError(
            f"this run needs about {sum(needs.values()) / 1e9:.1f} GB of memory ({parts}), and "
            f"{available / 1e9:.1f} GB is available: use fewer clients or a smaller model"
        )
