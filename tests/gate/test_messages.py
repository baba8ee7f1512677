"""Every array of a message is withheld, and other wrappers keep their promises."""

import numpy as np
import pytest
from flwr.app import ArrayRecord, ConfigRecord
from flwr.client.mod import secaggplus_mod
from flwr.server.workflow import SecAggPlusWorkflow
from flwr.serverapp.strategy import FedAvg

from flwr_freerider import FreeRiderError, free_rider_mod
from tests.gate.scenes import NETWORK, Scene
from tests.strategies.federation import LEGACY, MESSAGE, node
from tests.strategies.test_privacy import CLIP, private

ECHO = free_rider_mod("echo", partitions=[0])


class WithVariates(FedAvg):
    """Each array holds the round's number. One appears late, and one is each client's own."""

    def configure_train(self, server_round, arrays, config, grid):
        messages = list(super().configure_train(server_round, arrays, config, grid))
        for message in messages:
            content = message.content = message.content.copy()
            content["variates"] = ArrayRecord([np.full(2, server_round + 0.5)])
            content["own"] = ArrayRecord([np.full(2, message.metadata.dst_node_id)])
            if server_round > 1:
                content["late"] = ArrayRecord([np.ones(2)])
            content["hidden"] = ConfigRecord(
                {
                    "bytes": bytes([server_round]),
                    "list": [float(server_round)],
                    "round": server_round,
                }
            )
        return messages


def test_a_held_client_gets_no_newer_array_and_nobody_elses():
    contents = []

    def look(message, context, call_next):
        contents.append(message.content)
        return ECHO(message, context, call_next)

    Scene(MESSAGE, lambda round: look, strategy=WithVariates()).run(3)
    arrays = {
        name: one["0"].numpy().tolist()
        for name, one in contents[-1].array_records.items()
        if "0" in one
    }
    assert arrays == {"variates": [1.5, 1.5], "own": [0, 0], "late": [0, 0]}
    assert dict(contents[-1]["hidden"]) == {"bytes": b"\x01", "list": [1.0], "round": 3}


def test_nor_does_it_among_the_settings_of_the_legacy_api():
    configs = []

    def look(message, context, call_next):
        configs.append(dict(message.content["fitins.config"]))
        return ECHO(message, context, call_next)

    strategy = LEGACY.strategy(model=NETWORK, on_fit_config_fn=lambda n: {"c": bytes([n]), "n": n})
    Scene(LEGACY, lambda round: look, strategy=strategy).run(3)
    assert configs[-1] == {"c": b"\x01", "n": 3}


def test_under_privacy_a_held_reply_has_a_stand_in(api):
    """So no client moves the model by more than its part of the clipping norm."""
    strategy = private(api, api.strategy(model=NETWORK), noise=0, nodes=6)
    scene = Scene(api, lambda round: ECHO, strategy=strategy).run(3)
    (_, before), (_, after) = scene.sent[5, "train"][1:]
    step = np.hstack([(new - old).ravel() for old, new in zip(before, after, strict=True)])
    assert node(0) in scene.guard.report.held and 0 < np.linalg.norm(step) < 5 / 6 * CLIP


def test_a_privacy_wrapper_outside_the_guard_is_refused(api):
    guard = api.guard(api.strategy(), action="withhold")
    with pytest.raises(FreeRiderError, match="guard outside the differential-privacy wrapper"):
        api.run(private(api, guard), nodes=6)


def test_secure_aggregation_is_refused_by_name():
    guard = LEGACY.guard(LEGACY.strategy(), action="withhold")
    workflow = SecAggPlusWorkflow(num_shares=3, reconstruction_threshold=2)
    with pytest.raises(FreeRiderError, match="secure aggregation"):
        LEGACY.run(guard, mods=[secaggplus_mod], fit_workflow=workflow)
