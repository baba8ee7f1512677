"""Replies that are not the sent model with other numbers in it."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest

from flwr_freerider import FreeRiderError, FreeRiderGuard, from_changes, from_gradients
from flwr_freerider.screening.reasons import Note
from tests.strategies.federation import node, same
from tests.strategies.projects import Project, Protocol, add_noise, descend, network
from tests.strategies.protocols import PROTOCOLS, RATE, as_given, dequantise


@pytest.fixture(params=[False, True], ids=["message-api", "legacy-api"])
def project(request):
    return partial(Project, legacy=request.param)


def left_out(guard):
    return {e.node_id for e in guard.report.entries() if e.status in ("rejected", "excluded")}


def replaying():
    last = {}

    def replay(sent, partition, round):
        forged = {key: 2 * array - last.get(key, array) for key, array in sent.items()}
        last.update(sent)
        return add_noise(forged, partition, round) if round == 1 else forged

    return replay


@pytest.mark.parametrize("width", [32, 0], ids=["random-start", "zero-start"])
@pytest.mark.parametrize("name", ["changes", "gradients", "eight bits", "sparse", "ciphertext"])
def test_what_cannot_be_read_is_passed_on_and_the_log_says_so_once(project, name, width, caplog):
    project = project(network(width), PROTOCOLS[name])
    model, guard = project.run(action="exclude")
    assert same(model.values(), project.run()[0].values())
    assert not left_out(guard)
    (note,) = guard.report.notes.keys() & {Note.NOT_WEIGHTS, Note.UNCOMPARABLE}
    assert "decode=" in note
    assert caplog.text.count(note) == 1


@pytest.mark.parametrize(
    ("name", "decode"), [("changes", from_changes), ("gradients", from_gradients(RATE))]
)
def test_with_a_ready_made_decoder_noise_and_replay_are_named(project, name, decode):
    riders = {0: add_noise, 1: replaying()}
    _, guard = project(protocol=PROTOCOLS[name], riders=riders, rounds=8).run(decode=decode)
    assert guard.report.free_riders == left_out(guard) == {node(0), node(1)}


def test_a_decoder_of_ones_own_names_a_rider_and_changes_nothing_else():
    honest = Project(protocol=PROTOCOLS["eight bits"])
    assert same(honest.run(decode=dequantise)[0].values(), honest.run()[0].values())
    _, guard = replace(honest, riders={0: add_noise}).run(decode=dequantise)
    assert guard.report.free_riders == {node(0)}


def test_replay_is_named_through_a_decoder_of_ones_own():
    def add(sent, reply):
        return {key: sent[key] + reply[key] for key in sent}

    _, guard = Project(protocol=PROTOCOLS["changes"], riders={0: replaying()}).run(decode=add)
    assert guard.report.free_riders == {node(0)}


def test_a_decoder_that_fails_on_one_reply_costs_that_reply_alone():
    def unscaled(arrays, partition):
        return {key: array for key, array in arrays.items() if partition or "scale" not in key}

    _, guard = Project(protocol=PROTOCOLS["eight bits"], meddle=unscaled).run(decode=dequantise)
    assert left_out(guard) == {node(0)}
    assert any("decode raised KeyError" in entry.reason for entry in guard.report.entries())


def test_a_decoder_that_always_fails_costs_nothing(project):
    project = project(protocol=PROTOCOLS["changes"])
    model, guard = project.run(decode=lambda sent, reply: 1 / 0)
    assert same(model.values(), project.run()[0].values())
    assert Note.UNDECODED in guard.report.notes


def test_a_bad_decoder_is_named():
    with pytest.raises(FreeRiderError, match=r"decode=.* should be callable"):
        FreeRiderGuard(decode="changes")
    with pytest.raises(FreeRiderError, match="positive number"):
        from_gradients(0)


@pytest.mark.parametrize("name", ["extra arrays", "trained arrays", "layers in turn"])
def test_a_rider_is_named_on_the_arrays_that_can_be_compared(name):
    _, guard = Project(protocol=PROTOCOLS[name], riders={0: add_noise}).run(action="exclude")
    assert guard.report.free_riders == left_out(guard) == {node(0)}


@pytest.mark.parametrize("name", ["weights", "own strategy"])
def test_riders_that_drop_the_model_are_judged_even_as_a_majority(project, name):
    def constant(sent, *_):
        return {key: np.full_like(array, 0.01) for key, array in sent.items()}

    riders = dict.fromkeys(range(7), constant)
    _, guard = project(protocol=PROTOCOLS[name], riders=riders, nodes=10).run(action="exclude")
    assert guard.report.free_riders == left_out(guard) == set(map(node, riders))


ODD_FORMS = {
    "extra": lambda arrays: arrays | {"spare": np.ones(3)},
    "lacking": lambda arrays: {"hidden": arrays["hidden"]},
    "transposed": lambda arrays: {key: array.T for key, array in arrays.items()},
    "integers": lambda arrays: {key: array.astype("i1") for key, array in arrays.items()},
    "nan": lambda arrays: {key: array * np.nan for key, array in arrays.items()},
    "infinite": lambda arrays: {key: array * np.inf for key, array in arrays.items()},
}


def riding_in(form, riders):
    return {
        "riders": dict.fromkeys(range(riders), add_noise),
        "meddle": lambda arrays, at: ODD_FORMS[form](arrays) if at < riders else arrays,
    }


@pytest.mark.parametrize("form", ODD_FORMS)
def test_riders_cannot_define_the_form_by_agreeing_on_one(project, form):
    _, guard = project(nodes=7, **riding_in(form, 5)).run(action="exclude")
    for entry in guard.report.entries():
        assert (entry.status == "kept") == (entry.node_id >= node(5))


@pytest.mark.parametrize("form", ODD_FORMS)
def test_a_rider_gains_nothing_by_a_form_of_its_own(form):
    _, guard = Project(protocol=Protocol(unpack=as_given), **riding_in(form, 1)).run(action="ban")
    for entry in guard.report.entries():
        assert (entry.status == "kept") == (entry.node_id != node(0))


@pytest.mark.parametrize("initial", [(1, 1), (40, 80)], ids=["placeholders", "resized"])
def test_judging_starts_once_the_server_has_the_clients_shapes(project, initial):
    def adopting(work):
        return lambda sent, at, round: work(sent if round > 1 else network(), at, round)

    start = {key: np.ones(initial, "f4") for key in network()}
    _, guard = project(start, work=adopting(descend), riders={0: adopting(add_noise)}).run(
        action="exclude"
    )
    assert guard.report.free_riders == left_out(guard) == {node(0)}


def test_a_frozen_model_is_no_evidence_when_the_training_is_in_other_arrays():
    def adapt(sent, partition, round):
        return sent | {"adapter": descend(sent, partition, round)["head"]}

    protocol = Protocol(unpack=as_given)
    _, guard = Project(protocol=protocol, work=adapt, riders={0: add_noise}).run(action="exclude")
    assert left_out(guard) <= {node(0)}
    assert Note.UNCOMPARABLE in guard.report.notes


@pytest.mark.parametrize(
    "oddity",
    [
        lambda arrays: {key: array.astype("f8") for key, array in arrays.items()},
        lambda arrays: {key: array.astype("i1") for key, array in arrays.items()},
        lambda arrays: {key: array * 1e7 for key, array in arrays.items()},
    ],
    ids=["double", "integers", "huge"],
)
def test_monitoring_passes_whatever_the_strategy_survives(oddity):
    project = Project(legacy=True, meddle=lambda a, at: oddity(a) if at == 3 else a, rounds=1)
    model, guard = project.run(action="monitor")
    assert same(model.values(), project.run()[0].values())
    assert not left_out(guard)


@pytest.mark.parametrize("strategy", ["FedAvg", "FedAdam"])
@pytest.mark.parametrize("form", ["nan", "transposed", "lacking"])
def test_monitoring_rejects_what_the_strategy_does_not_survive(project, strategy, form):
    project = project(strategy=strategy, **riding_in(form, 1))
    (model, guard), (expected, _) = (project.run(action=a) for a in ("monitor", "exclude"))
    assert all(np.allclose(model[key], expected[key], rtol=0, atol=1e-6) for key in expected)
    assert left_out(guard) == {node(0)}


def test_nan_may_stand_for_a_weight_that_was_not_sent(project):
    def thin(sent, model, partition, _round):
        return {
            k: np.where(np.indices(a.shape)[0] % 3 == partition % 3, a, np.nan)
            for k, a in model.items()
        }

    def fill(model, reply):
        return {key: np.where(np.isnan(array), model[key], array) for key, array in reply.items()}

    project = project(protocol=Protocol(thin, fill))
    assert same(project.run(action="exclude")[0].values(), project.run()[0].values())
