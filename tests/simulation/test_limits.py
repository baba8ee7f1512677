"""A container's limits, read from a copy of the files that the kernel would show."""

import pytest

from flwr_freerider.simulation import limits

V1 = "4:memory:/docker/1f\n2:cpu,cpuacct:/docker/1f\n0::/\n"


@pytest.fixture
def cgroups(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "CGROUPS", tmp_path)
    monkeypatch.setattr(limits, "MEMBERSHIP", tmp_path / "membership")

    def write(membership, files):
        for name, content in {"membership": membership, **files}.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(content)

    return write


@pytest.mark.parametrize(
    ("membership", "folder", "names", "stat"),
    [
        ("0::/\n", "", ("max", "current"), "anon 1\ninactive_file 200\n"),
        (V1, "memory/", ("limit_in_bytes", "usage_in_bytes"), "total_inactive_file 200\n"),
    ],
)
def test_memory_is_the_limit_less_what_cannot_be_dropped(cgroups, membership, folder, names, stat):
    contents = zip([*names, "stat"], ["1000\n", "700\n", stat], strict=True)
    cgroups(membership, {f"{folder}memory.{name}": content for name, content in contents})
    assert limits.available_memory() == 500


def test_memory_without_a_limit_is_the_machines(cgroups):
    cgroups("0::/\n", {"memory.max": "max\n", "memory.current": "700\n", "memory.stat": ""})
    assert limits.available_memory() > 10**7
