"""Starting or joining Ray: quietly, on loopback, and leaving no process behind."""

import logging
import os
import site
import socket
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib.util import find_spec
from pathlib import Path
from unittest.mock import patch

import psutil
from joblib import cpu_count

from flwr_freerider.errors import FreeRiderError

QUIET = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "0"}
HOMES = ("HOME", "USERPROFILE")  # Windows reads only the second.


def home_variables() -> dict[str, str]:
    """The settings by which this process finds its home."""
    return {name: os.environ[name] for name in HOMES if name in os.environ}


@contextmanager
def ray_session(workers: int | None, address: str | None = None) -> Iterator[int]:
    """Connect to Ray for the block, and give the number of workers to use."""
    if not find_spec("ray"):
        raise FreeRiderError(
            "Ray is not installed; on Windows it has no build for Python 3.13 or later. Use 0 "
            "workers, which needs no Ray"
        )
    # Ray reads some of these as it is imported.
    loopback = {} if address else {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
    with patch.dict(os.environ, QUIET | loopback):
        import ray

        if ray.is_initialized():  # the caller's own session, and so the caller's to end
            yield workers or int(ray.cluster_resources()["CPU"])
        elif address:
            with _joined(address):
                yield workers or max(1, int(ray.cluster_resources().get("CPU", 0)))
        else:
            with _local(workers or cpu_count()):
                yield workers or cpu_count()


@contextmanager
def _joined(address: str) -> Iterator[None]:
    import ray

    host, _, port = address.removeprefix("ray://").rpartition(":")
    try:
        if address != "auto":  # Ray itself would retry a dead address for many minutes
            socket.create_connection((host, int(port)), timeout=10).close()
    except (OSError, ValueError, OverflowError) as error:
        raise FreeRiderError(f"cannot join Ray at {address!r} (host:port): {error}") from error
    # Ray would look for a node on this machine for a minute, and then not name the cause.
    if not address.startswith("ray://") and not _runs_a_node():
        raise FreeRiderError(
            f"cannot join Ray at {address!r}: this machine is not one of the cluster's nodes. "
            f"Run this on one, or first run `ray start --address={address}` here"
        )
    try:
        ray.init(address, logging_level=logging.ERROR)
    except (OSError, RuntimeError) as error:
        cause = " ".join(str(error.__cause__ or error).split())
        raise FreeRiderError(
            f"cannot join Ray at {address!r}, which needs the same versions of Python and Ray on "
            f"this machine and a node of its own here. Ray says: {cause}"
        ) from error
    try:
        yield
    finally:
        ray.shutdown()


def _runs_a_node() -> bool:
    return any("raylet" in str(process.info["name"]) for process in psutil.process_iter(["name"]))


@contextmanager
def _local(cpus: int) -> Iterator[None]:
    import ray

    ours = psutil.Process()
    before = set(ours.children(recursive=True))
    with tempfile.TemporaryDirectory(prefix="freerider-") as home:
        # Without this file in its home, Ray asks cloud metadata addresses where it is running.
        Path(home, "ray_bootstrap_config.yaml").write_text("{}\n")
        moved = dict.fromkeys(HOMES, home)
        try:
            with patch.dict(os.environ, moved, PYTHONUSERBASE=site.getuserbase()):
                ray.init(
                    "local",
                    num_cpus=cpus,
                    include_dashboard=False,
                    logging_level=logging.ERROR,
                    _node_ip_address="127.0.0.1",
                )
            yield
        finally:
            started = set(ours.children(recursive=True)) - before
            started = {process for process in started if _has_home(process, home)}
            ray.shutdown()
            # Ray's agents outlive a shutdown by some seconds, and an interrupted start for longer.
            for process in started:
                with suppress(psutil.NoSuchProcess):
                    process.kill()
            psutil.wait_procs(started, timeout=1)


def _has_home(process: psutil.Process, home: str) -> bool:
    """Tells Ray's processes from any other that the calling program has started meanwhile."""
    try:
        return process.environ().get("HOME") == home or process.name().startswith("ray::")
    except psutil.Error:
        return False
