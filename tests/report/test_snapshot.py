import json
import pickle

import pytest

from flwr_freerider import FreeRiderError, FreeRiderGuard, free_rider_mod
from tests.strategies.federation import MESSAGE, node


def test_a_report_stays_as_it_was_read_and_cannot_be_changed():
    guard, mods = FreeRiderGuard(), [free_rider_mod("constant", partitions=[0])]
    MESSAGE.run(guard, mods=mods, rounds=1)
    early = guard.report
    before = pickle.dumps(early)
    MESSAGE.run(guard, mods=mods, rounds=2)
    assert pickle.dumps(early) == before and not early.free_riders
    assert list(pickle.loads(before).entries()) == list(guard.report.entries(1))
    assert list(json.loads(json.dumps(guard.report.verdicts))) == [str(node(0))]
    with pytest.raises(FreeRiderError, match="read-only"):
        del guard.report.verdicts[node(0)]
    with pytest.raises(AttributeError):
        guard.report.verdicts = {}
