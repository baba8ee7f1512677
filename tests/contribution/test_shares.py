"""`loss=` behind real Flower, on a linear model and a few sites."""

import tracemalloc

import numpy as np
import pytest

from flwr_freerider import FreeRiderError, FreeRiderGuard, audit, free_rider_mod
from flwr_freerider.contribution import meter
from flwr_freerider.contribution.gains import gains
from flwr_freerider.contribution.landscape import Axis, Landscape, of_network
from tests.strategies.federation import APIS, MESSAGE, node, same
from tests.strategies.models import Softmax, data

X, Y = data("digits")
SERVER = slice(1500, None)
BOTH_APIS = pytest.mark.parametrize("api", APIS, ids=str)


def losses(model):
    weight, bias = model if isinstance(model, list) else model.to_numpy_ndarrays()
    logits = X[SERVER] @ weight.T + bias
    return np.logaddexp.reduce(logits, axis=1) - logits[np.arange(len(logits)), Y[SERVER]]


class Sites(Softmax):
    """The first site's data, count and update go through the given changes."""

    def __init__(self, rows=100, shift=0, claim=100, scale=1, stops=None):
        self.first, self.stops, self.turns = (rows, shift, claim, scale), stops, 0

    def fit(self, weights, partition, rng):
        rows, shift, claim, scale = self.first if partition == 0 else (100, 0, 100, 1)
        self.turns += partition == 0
        if partition == 0 and self.stops and self.turns > self.stops:
            return {
                k: v + 0.05 * rng.standard_normal(v.shape, "f4") for k, v in weights.items()
            }, 100
        x, y = (part[100 * partition :][:rows] for part in (X, (Y + shift) % 10))
        weight, bias = weights.values()
        logits = x @ weight.T + bias
        error = np.exp(logits - np.logaddexp.reduce(logits, 1, keepdims=True)) - np.eye(10)[y]
        steps = error.T @ x / rows, error.mean(axis=0)
        pairs = zip(weights.items(), steps, strict=True)
        return {key: (v - scale * step).astype("f4") for (key, v), step in pairs}, claim


def run(sites=None, nodes=3, rounds=6, api=MESSAGE, mods=(), strategy=None, **options):
    guard = api.guard(strategy or api.strategy(), **{"seed": 0, "loss": losses} | options)
    api.run(guard, sites or Sites(), nodes=nodes, rounds=rounds, mods=mods)
    return guard.report


def test_the_gain_of_a_quadratic_loss_is_its_fall_beyond_the_known_axes():
    def loss(model):
        return np.array([np.square(model["w"] - [1, 2, 0]).sum() / 2])

    model = {"w": np.zeros(3)}
    known, *updates = (
        Axis(model, {"w": 1e6 * np.array(end)}, ["w"])
        for end in ([1, 0, 0], [5, 1, 0], [0, -1, 0], [3, 0, 0], [0, 0, 1])
    )
    found = gains(loss, Landscape(model, [known], dict(zip("abcd", updates, strict=True)))).signed
    assert [gain[0] for gain in found.values()] == pytest.approx([2, -2, 0, 0], abs=1e-3)


@BOTH_APIS
@pytest.mark.parametrize("nodes", [2, 4])
def test_like_sites_get_like_shares_and_are_shown_to_work(api, nodes):
    report = run(api=api, nodes=nodes)
    found = report.contributions.values()
    assert sum(one.share for one in found) == pytest.approx(1)
    assert all(0.6 / nodes < one.share < 1.4 / nodes for one in found)
    assert all(one.low < one.share < one.high and not one.harmful for one in found)
    assert list(report.standings.values()) == ["working"] * nodes


def test_one_number_gives_the_same_shares_with_no_interval():
    each = run(Softmax()).contributions
    mean = run(Softmax(), loss=lambda model: losses(model).mean())
    for site, one in mean.contributions.items():
        assert (one.share, one.low, one.high) == (
            pytest.approx(each[site].share, abs=0.05),
            None,
            None,
        )
    assert set(mean.standings.values()) == {"working"}


@pytest.mark.parametrize(
    "rider",
    [{"sites": Sites(rows=3)}, {"sites": Sites(shift=1)}]
    + [{"mods": [free_rider_mod(name, partitions=[0])]} for name in ("mimic", "bent", "delta")],
)
def test_a_rider_earns_little_and_is_not_working(rider):
    report = run(**rider)
    first, *others = (report.contributions[node(n)].share for n in range(3))
    assert first < min(others) / 4 and report.standings[node(0)] != "working"
    assert [report.standings[node(n)] for n in (1, 2)] == ["working"] * 2


def test_one_that_trains_once_and_then_sends_noise_does_not_stay_working():
    assert run(Sites(stops=1), nodes=2, rounds=14, detector="none").standings[node(0)] != "working"


def test_wrong_labels_are_pointed_out_and_convict_nobody():
    report = run(Sites(shift=1, claim=1000), require_work=True)
    assert [one.harmful for one in report.contributions.values()] == [True, False, False]
    assert report.standings[node(0)] == "unproven" and "another kind" in report.reasons[node(0)]
    assert {entry.status for entry in report.entries()} == {"kept"} and not report.free_riders


@pytest.mark.parametrize("boast", [{"claim": 1000}, {"scale": 3}, {"scale": 0.1}], ids=str)
def test_a_boast_earns_next_to_nothing(boast):
    plain, boasting = (run(one).contributions[node(0)].share for one in (Sites(), Sites(**boast)))
    assert boasting < 1.25 * plain


def test_a_site_that_is_seldom_sampled_keeps_its_share():
    class Seldom(MESSAGE.flower.FedAvg):
        def configure_train(self, round, *rest):
            messages = super().configure_train(round, *rest)
            return [m for m in messages if m.metadata.dst_node_id != node(0) or round % 3 == 0]

    report = run(strategy=Seldom(), rounds=9)
    assert report.contributions[node(0)].share > 0.2 and report.standings[node(0)] == "working"
    assert str(report.participation[node(0)]) == (
        "100 examples claimed, 11.1% of the weight in the average, kept in 3 of 3 rounds"
    )


def vandal(model):
    found = losses(model)
    for array in model if isinstance(model, list) else ():
        array[...] = 0
    model.clear()
    return found


@BOTH_APIS
def test_measuring_changes_no_model(api):
    mods = [free_rider_mod("uniform", partitions=[0])]
    guards = (api.guard(api.strategy(), seed=0, loss=loss) for loss in (None, vandal))
    assert same(*(api.run(guard, Sites(), mods=mods).arrays for guard in guards))


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        (lambda _: 1 / 0, "ZeroDivisionError"),
        (lambda found: found * np.nan, "NaN"),
        (lambda found: found[:50], "number of its values"),
        (lambda _: None, "NaN"),
        (lambda _: "low", "ValueError"),
    ],
)
def test_a_loss_that_fails_costs_that_rounds_measurement(fault, cause):
    over = []

    def loss(model):
        return fault(losses(model)) if over[-1:] == [1] else losses(model)

    report = run(loss=loss, on_event=lambda event: over.append(event.round))
    ((note, rounds),) = [item for item in report.notes.items() if "loss function" in item[0]]
    assert cause in note and rounds == [2]
    assert set(report.standings.values()) == {"working"}


@pytest.mark.parametrize(
    ("wrong", "cause"),
    [
        (lambda found: (found.mean(), 0.9), "a loss and an accuracy"),
        (lambda found: (found, found < 1), "a loss and an accuracy"),
        (lambda found: {"loss": found.mean(), "accuracy": 0.9}, "a loss and an accuracy"),
        (lambda found: np.array([found.mean(), 0.9]), "a loss and an accuracy"),
        (lambda found: found * np.random.default_rng().uniform(0.99, 1, len(found)), "dropout"),
        (lambda found: np.random.default_rng().permutation(found), "shuffle"),
    ],
)
def test_a_loss_that_would_give_wrong_shares_gives_none_and_the_cause(wrong, cause):
    report = run(loss=lambda model: wrong(losses(model)), rounds=2)
    assert not report.contributions and cause in str(report)
    with pytest.raises(FreeRiderError, match=cause):
        report.statement()


def test_a_loss_that_never_moves_shows_nothing():
    report = run(loss=lambda _: np.ones(50))
    assert [one.share for one in report.contributions.values()] == pytest.approx([1 / 3] * 3)
    assert set(report.standings.values()) == {"undecided"}


def test_calls_are_linear_in_the_clients_and_capped(monkeypatch):
    def calls(nodes):
        made = []
        report = run(nodes=nodes, rounds=3, loss=lambda m: made.append(1) or losses(m))
        assert len(report.contributions) == nodes
        return len(made)

    assert calls(12) - calls(8) == calls(8) - calls(4) == 3 * 4 * 3
    monkeypatch.setattr(meter, "MOST_MEMBERS", 4)
    assert calls(12) == calls(4)


@pytest.mark.parametrize("side", [200, pytest.param(1050, marks=pytest.mark.exhaustive)])
def test_memory_grows_by_a_few_models(side):
    rng = np.random.default_rng(0)

    def drawn():
        return {str(n): rng.standard_normal((side, side), "f4") for n in range(10)}

    landscape = of_network(drawn(), [drawn(), drawn()], {member: drawn() for member in "abcd"})
    tracemalloc.start()
    found = gains(lambda tried: tried["0"][0] ** 2, landscape)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert len(found.signed) == 4 and peak < 3 * (10 * 4 * side**2)


def test_a_restored_guard_goes_on_to_the_same_shares(tmp_path):
    def play(stop):
        sites, guard = Sites(), FreeRiderGuard(seed=0, loss=losses)
        arrays = MESSAGE.run(guard, sites, rounds=3).arrays
        if stop:
            guard.save(tmp_path / "guard.npz")
            (guard := FreeRiderGuard(loss=losses)).restore(tmp_path / "guard.npz")
        sites.initial = lambda: dict(zip(("weight", "bias"), arrays, strict=True))
        MESSAGE.run(guard, sites, rounds=2)
        return guard.report

    first, second = play(False), play(True)
    assert first.contributions == second.contributions
    assert first.participation == second.participation


def test_an_audit_measures_stored_rounds(tmp_path):
    sites, model = Sites(shift=1), Sites().initial()
    for round in range(1, 6):
        replies = {f"site-{n}": sites.fit(model, n, None)[0] for n in range(3)}
        (folder := tmp_path / f"round-{round}").mkdir()
        for name, weights in {"global": model, **replies}.items():
            np.savez(folder / name, **weights)
        model = {key: np.mean([one[key] for one in replies.values()], axis=0) for key in model}
    report = audit(tmp_path, loss=losses)
    shares = {report.names[site]: one.share for site, one in report.contributions.items()}
    assert shares["site-0"] < 0.05 < 0.3 < min(shares["site-1"], shares["site-2"])


def test_without_a_loss_every_standing_has_a_reason_and_a_cut_count_is_logged(caplog):
    caplog.set_level("WARNING", "flwr")  # the command line quietens it for the whole process
    report = run(Sites(claim=10**12), loss=None)
    assert not report.contributions and "1e+12 examples was cut" in caplog.text
    assert report.participation[node(0)].examples == 10**12
    assert report.participation[node(0)].weight == pytest.approx(1 / 3)
    assert all(
        "two layers" in report.reasons[n] and "loss=" in report.reasons[n] for n in report.standings
    )
