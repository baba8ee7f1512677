"""What the compose file and the Dockerfile promise, without starting anything."""

import os
import re
import shlex
import shutil
import subprocess
import tomllib

import pytest
from packaging.requirements import Requirement

from tests.deploy.stack import ROOT, read_compose

COMPOSE = read_compose()
SERVICES = COMPOSE["services"]
SITES = [name for name in SERVICES if name.startswith("site-")]


def users_of(volume: str, *, writing: bool = False) -> set[str]:
    return {
        name
        for name, service in SERVICES.items()
        for mount in service["volumes"]
        if mount.startswith(f"{volume}:") and not (writing and mount.endswith(":ro"))
    }


def test_docker_compose_accepts_the_file() -> None:
    for tool in (["docker-compose"], ["docker", "compose"]):
        if not shutil.which(tool[0]):
            continue
        if subprocess.run([*tool, "version"], capture_output=True).returncode == 0:
            done = subprocess.run([*tool, "config", "-q"], cwd=ROOT, capture_output=True, text=True)
            assert (done.returncode, done.stderr) == (0, "")
            return
    stop = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
    stop("Docker Compose is not installed")


def test_each_secret_is_mounted_only_where_it_is_needed() -> None:
    assert users_of("authority") == {"keys"}
    assert users_of("tls") == {"keys", "superlink", "gateway"}
    assert users_of("runs") == {"superlink", "registry", "job"}
    assert users_of("public", writing=True) == {"keys"}
    assert len(SITES) == 5
    for site in SITES:
        assert users_of(f"{site}-key") == {"keys", site}


def test_sites_reach_only_the_gateway() -> None:
    beside_sites = {name for name, s in SERVICES.items() if "sites" in s.get("networks", [])}
    assert beside_sites == {"gateway", *SITES}
    assert all(SERVICES[site]["networks"] == ["sites"] for site in SITES)
    assert COMPOSE["networks"]["control"]["internal"]


def test_one_port_is_published_and_only_on_loopback() -> None:
    published = {name: s["ports"] for name, s in SERVICES.items() if "ports" in s}
    assert published == {"gateway": ["127.0.0.1:8443:8443"]}


def test_lasting_services_are_checked_and_restarted() -> None:
    for name in ["superlink", "gateway", *SITES]:
        assert SERVICES[name]["restart"] == "unless-stopped"
        assert SERVICES[name]["healthcheck"]["test"][0] == "CMD"
    assert SERVICES["job"]["restart"].startswith("on-failure")


def test_only_the_riders_own_service_says_that_it_rides() -> None:
    assert [name for name, s in SERVICES.items() if re.search("attack|free-riders", str(s))] == [
        "site-e"
    ]


def test_only_the_offline_keys_service_is_root() -> None:
    assert re.findall(r"^USER (.*)", (ROOT / "Dockerfile").read_text(), re.M) == ["10001:10001"]
    assert [name for name, service in SERVICES.items() if "user" in service] == ["keys"]
    assert SERVICES["keys"]["network_mode"] == "none"


def test_a_wheel_of_torch_is_in_sight_of_its_install_but_stays_out_of_the_image() -> None:
    dockerfile = (ROOT / "Dockerfile").read_text().replace("\\\n", "")
    assert "!*.whl" in (ROOT / ".dockerignore").read_text().split()
    wheels, image = dockerfile.split("FROM ${BASE_IMAGE}")
    assert re.search(r"AS wheels\nCOPY .*\*\.whl /\n", wheels)
    assert re.search(r"from=wheels,target=(\S+) cd \1 .*\$\{TORCH\}", image)
    assert not re.search(r"^COPY (\. |.*whl)", image, re.M)


def test_the_image_installs_the_versions_that_the_project_declares() -> None:
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    declared = {r.name: r.specifier for r in map(Requirement, project["dependencies"])}
    dockerfile = (ROOT / "Dockerfile").read_text().replace("\\\n", "")
    (listed,) = re.findall(r"^RUN .*venv && pip install --no-cache-dir (.*)", dockerfile, re.M)
    installed = {r.name: r.specifier for r in map(Requirement, shlex.split(listed))}
    assert installed["flwr"] == declared["flwr"]
    assert installed.keys() <= declared.keys()
    only_simulated = {"cloudpickle", "flwr-datasets", "matplotlib", "psutil", "ray", "torchvision"}
    installed_anyway = {"joblib", "markupsafe", "scipy", "torch"}
    assert declared.keys() - installed.keys() <= only_simulated | installed_anyway
