"""Running the built-in task on our own engine."""

import gc
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path

import torch
from joblib import cpu_count

from flwr_freerider.config import RunConfig
from flwr_freerider.errors import FreeRiderError
from flwr_freerider.server.federation import Federation
from flwr_freerider.server.run_folder import RunFolder
from flwr_freerider.simulation.built_in import BuiltInClients, BuiltInNodes
from flwr_freerider.simulation.memory import check_memory

WORKERS_A_GPU = 4  # they take turns on it, and each holds some of its memory


def simulate(
    config: RunConfig,
    *,
    workers: int | None = None,
    ray_address: str | None = None,
    on_round: Callable[[Federation], None] = lambda _: None,
) -> tuple[Federation, Path]:
    """Run to `config.rounds`, saving each round in the run folder."""
    gpu = config.device == "cuda"
    if gpu and not ray_address and not torch.cuda.is_available():
        raise FreeRiderError("device is cuda, but PyTorch finds no GPU")
    if gpu and not ray_address and workers is None:
        workers = min(cpu_count(), WORKERS_A_GPU * torch.cuda.device_count())
    saved = RunFolder.saved_task(config)
    federation = Federation(config, saved=saved)
    check_memory(federation, 0 if ray_address else cpu_count() if workers is None else workers)
    nodes = BuiltInNodes(BuiltInClients(config, saved), workers, ray_address)
    federation.enrol(nodes.partitions)
    # A cluster is joined first, so that one that cannot be used leaves no run folder.
    with nodes if ray_address else nullcontext(), RunFolder.open(config) as folder:
        federation.pool = folder.path / "pool" if config.collude else None
        nodes.restore(folder.load(federation))
        if federation.round < config.rounds:
            with nullcontext() if ray_address else nodes, _collecting_by_hand():
                while federation.round < config.rounds:
                    federation.play_round(nodes)
                    folder.save(federation, nodes.state())
                    on_round(federation)
                    gc.collect()
        folder.finish(federation)
    return federation, folder.path


@contextmanager
def _collecting_by_hand() -> Iterator[None]:
    """A large round would set off hundreds of collections, some through all PyTorch's objects."""
    automatic = gc.isenabled()
    gc.freeze()
    gc.disable()
    try:
        yield
    finally:
        gc.unfreeze()
        if automatic:
            gc.enable()
