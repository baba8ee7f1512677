"""Running a Flower app through real `flwr run`, on a SuperLink of the test's own."""

import json
import os
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

ROOT = Path(__file__).parents[1]
ENVIRONMENTS = ROOT / "build" / "environments"  # from `make environments`
OFFLINE = {
    "FLWR_TELEMETRY_ENABLED": "0",
    "FLWR_DISABLE_UPDATE_CHECK": "1",
    "FLWR_DISABLE_RUNTIME_DEPENDENCY_INSTALLATION": "1",
    "RAY_ADDRESS": "local",  # or Flower's Ray joins a cluster that another test is running
    "RAY_DEDUP_LOGS": "0",
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
}


class RunFailed(AssertionError):
    """The run did not complete. The message holds its log."""


def flwr_run(app, nodes, run_config=None, env=None, timeout=400, cores=1):
    """Simulate the app in the folder `app`, and return its log.

    The app's working folder and HOME are temporary, so give it absolute paths.
    """
    settings = " ".join(f"{key}={json.dumps(value)}" for key, value in (run_config or {}).items())
    federation = f"num-supernodes={nodes} client-resources-num-cpus=1 init-args-num-cpus={cores}"
    with tempfile.TemporaryDirectory() as home, _superlink(Path(home), env or {}) as environment:

        def flwr(*arguments):
            done = subprocess.run(
                ["flwr", *arguments],
                env=environment,
                cwd=home,
                capture_output=True,
                text=True,
                timeout=timeout,
            )
            if done.returncode:
                raise RunFailed(done.stdout + done.stderr)
            return done.stdout

        options = ["--run-config", settings] if settings else []
        log = flwr(
            "run", str(Path(app).resolve()), "--stream", "--federation-config", federation, *options
        )
        # `--stream` exits with 0 even when the ServerApp raises.
        (run,) = json.loads(flwr("ls", "--format", "json"))["runs"]
        if run["status"] != "finished:completed":
            raise RunFailed(f"{run['status']} {run['status-details']}\n{log}")
        return log


@contextmanager
def _superlink(home, extra):
    """Flower's own background SuperLink has a fixed port and outlives the test, so start one."""
    port = free_port()
    (home / "config.toml").write_text(
        '[superlink]\ndefault = "test"\n'
        f'[superlink.test]\naddress = "127.0.0.1:{port}"\ninsecure = true\n'
    )
    # Without this file, Ray asks cloud metadata services where it runs.
    (home / "ray_bootstrap_config.yaml").write_text("{}\n")
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    places = {"FLWR_HOME": str(home), "HOME": str(home), "PATH": path}
    environment = os.environ | OFFLINE | places | extra
    command = ["flower-superlink", "--insecure", "--simulation"]
    command += ["--host", "127.0.0.1", "--port", str(port)]
    log = home / "superlink.log"
    with log.open("w") as output:
        process = psutil.Popen(command, env=environment, cwd=home, stdout=output, stderr=output)
    try:
        deadline = time.monotonic() + 120
        while not _listens(port):
            if process.poll() is not None or time.monotonic() > deadline:
                raise RunFailed(f"the SuperLink did not start:\n{log.read_text()}")
            time.sleep(0.1)
        yield environment
    finally:
        _stop(process)


def _stop(process):
    """End the SuperLink and whatever it started, each by its pid."""
    family = [process]
    with suppress(psutil.NoSuchProcess):
        family += process.children(recursive=True)
    for member in family:
        with suppress(psutil.NoSuchProcess):
            member.kill()
    process.wait()


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def _listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
