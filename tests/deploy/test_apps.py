"""What the ServerApp and the ClientApp do only in a deployment."""

import subprocess
import sys
from itertools import count

import pytest
from flwr.app import Context, Metadata, RecordDict
from flwr.app.message import make_message

from flwr_freerider.client import app as client
from flwr_freerider.config import RunConfig
from flwr_freerider.errors import FreeRiderError
from flwr_freerider.server import app as server
from flwr_freerider.server.federation import Federation
from tests.strategies.federation import convict

ONE_MESSAGE = """
import json, sys
from flwr.app import ConfigRecord, Context, Metadata, RecordDict
from flwr.app.message import make_message
from flwr_freerider.client.app import app
assert "torch" not in sys.modules

from flwr_freerider.strategies.records import to_record
from flwr_freerider.task.models import Architecture
encoding = json.dumps({"classes": list("0123456789")})
content = RecordDict({
    "arrays": to_record(Architecture("mlp", (1, 8, 8), 10).initial_weights(0)),
    "config": ConfigRecord({"server-round": 1, "input-shape": [1, 8, 8], "encoding": encoding}),
})
metadata = Metadata(1, "instruction", 1, 7, "", "", 0.0, 1e12, "train")
own = {"partition-id": 0, "num-partitions": 5, "algorithm": "moon"}
context = Context(1, 7, own, RecordDict(), {"deployment": True})
assert app(make_message(metadata=metadata, content=content), context).has_content()
print(*sys.modules)
"""


def federation(**options):
    return Federation(RunConfig.parse({"deployment": True, "free-riders": 0, **options}))


class Arrivals:
    """A grid on which the next node comes online at every second look."""

    def __init__(self, *nodes):
        self.coming, self.online, self._looks = list(nodes), [], count()

    def get_node_ids(self):
        if next(self._looks) % 2 == 0 and self.coming:
            self.online.append(self.coming.pop(0))
        return self.online


def test_answering_a_message_imports_nothing_heavy_but_torch():
    done = subprocess.run([sys.executable, "-c", ONE_MESSAGE], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    heavy = {"datasets", "matplotlib", "pandas", "ray", "sklearn", "torch._dynamo", "torchvision"}
    assert not heavy & set(done.stdout.split())


@pytest.mark.parametrize(
    "node_config",
    [
        {},
        {"partition-id": 0},
        {"partition-id": 5, "num-partitions": 5},
        {"partition-id": -1, "num-partitions": 5},
        {"partition-id": "one", "num-partitions": 5},
    ],
)
def test_a_site_without_data_is_told_what_it_needs(node_config):
    metadata = Metadata(1, "instruction", 1, 7, "", "", 0.0, 60.0, "train")
    message = make_message(metadata=metadata, content=RecordDict())
    with pytest.raises(FreeRiderError, match='needs data="PATH"'):
        client.app(message, Context(1, 7, node_config, RecordDict(), {"deployment": True}))


@pytest.mark.parametrize(("expected", "awaited"), [(0, {1}), (4, {1, 2, 3})])
def test_a_banned_node_does_not_count_towards_starting_a_round(expected, awaited):
    run, grid = federation(action="ban"), Arrivals(9, 1, 2, 3)
    convict(run.guard, 9)
    server._gather_sites(grid, run, expected)
    assert set(grid.online) >= awaited


def test_a_run_starts_without_its_late_sites_after_the_timeout():
    grid = Arrivals(*range(1, 11))
    server._gather_sites(grid, federation(**{"round-timeout": 0.1}), expected=10)
    assert grid.online and grid.coming


@pytest.mark.parametrize("content", [None, "[", '["site-a"]', '{"site-a": "7"}'])
def test_a_bad_file_of_names_is_an_error_that_names_it(tmp_path, content):
    path = tmp_path / "names.json"
    if content:
        path.write_text(content)
    with pytest.raises(FreeRiderError, match=r"names\.json"):
        server._gather_sites(Arrivals(1), federation(names=str(path)), expected=1)


def test_names_may_be_saved_with_a_byte_order_mark(tmp_path):
    path = tmp_path / "names.json"
    path.write_text('{"7": "Clinic Å"}\r\n', "utf-8-sig")
    run = federation(names=str(path))
    server._gather_sites(Arrivals(1), run, expected=1)
    assert run.guard.report.names == {7: "Clinic Å"}
