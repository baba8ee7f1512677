"""Real XGBoost under Flower's two strategies for it."""

import json
from dataclasses import replace

import numpy as np
import pytest
import xgboost
from flwr.common import Code, FitRes, Parameters, Status
from flwr.server import SimpleClientManager
from flwr.server import strategy as legacy

from benchmarks.boosting import Boosting, copying, honest, model_of, shuffled
from flwr_freerider import LegacyFreeRiderGuard
from flwr_freerider.screening.reasons import Note
from flwr_freerider.trees import growth
from flwr_freerider.trees.copies import Sources
from flwr_freerider.trees.forest import Forest

SITES = 4


def federation(scheme, **changes):
    x = np.random.default_rng(0).normal(size=(SITES + 1, 200, 4))
    *sites, server = zip(x, (x[..., 0] + x[..., 1] * x[..., 2] > 0).astype(int), strict=True)
    options = {"objective": "binary:logistic", "max_depth": 3, "eta": 0.1}
    return replace(Boosting(sites, server, options, scheme, turns=5), **changes)


@pytest.fixture(params=["bagging", "cyclic"])
def project(request):
    return federation(request.param)


def run(project, habits=None, **options):
    guard = project.guard(**options)
    model, nodes = replace(project, habits=habits or {}).run(guard)
    return model, nodes, guard.report


def statuses(report, node):
    return [e.status for e in report.entries() if (e.node_id, e.phase) == (node, "train")]


@pytest.mark.parametrize("action", ["monitor", "exclude", "withhold"])
def test_the_model_is_the_unguarded_one(project, action):
    model, _, report = run(project, action=action, measures=action == "exclude")
    assert model == project.run(project.strategy())[0]
    assert not report.free_riders and not report.notes


@pytest.mark.parametrize("objective", ["reg:squarederror", "reg:absoluteerror", "binary:hinge"])
@pytest.mark.parametrize("shift", [0, 1], ids=["identical", "pulling apart"])
def test_stumps_that_repeat_are_no_copies(project, objective, shift):
    x = (project.server[0][:, :1] > 0).astype(float)
    sites = [(x, abs(x[:, 0] - shift * (site == 0))) for site in range(SITES)]
    options = {"objective": objective, "max_depth": 1, "eta": 0.25, "lambda": 0}
    _, _, report = run(replace(project, sites=sites, options=options, turns=20))
    assert not any(entry.flagged for entry in report.entries())


@pytest.mark.parametrize("factor", [1, 0.3])
def test_copied_trees_convict(project, factor):
    _, nodes, report = run(project, {2: copying(factor, place=0)})
    assert report.free_riders == {nodes[2]} and "copies of trees" in report.verdicts[nodes[2]]
    assert set(statuses(report, nodes[2])) == {"excluded"}


def test_a_site_that_returns_the_model_is_idle_and_then_named(project):
    _, nodes, report = run(project, {1: lambda _, site, sent: sent})
    assert report.free_riders == {nodes[1]} and report.standings[nodes[1]] == "idle"
    assert set(statuses(report, nodes[1])) == {"excluded"}


def test_shares_follow_the_labels(project):
    _, nodes, report = run(project, {1: shuffled}, measures=True)
    parts = [report.contributions[node] for node in nodes]
    assert parts.pop(1).share < 0.05 and all(p.low < 1 / 3 < p.high for p in parts)
    assert [report.standings[node] == "working" for node in nodes] == [True, False, True, True]
    assert sum(line.amount for line in report.statement(pool=100).values()) == 100
    assert "loss=" not in str(report)


def edited(edit):
    def habit(project, site, sent):
        document = json.loads(honest(project, site, sent))
        edit(document["learner"], model_of(document)["trees"][-1])
        return json.dumps(document).encode()

    return habit


def setting(key, place, value):
    return edited(lambda _, tree: tree[key].__setitem__(place, value))


def chain(_, tree):
    count = 2 * 600 + 1
    tree |= {key: one[:1] * count for key, one in tree.items() if isinstance(one, list)}
    tree["left_children"] = [n + 2 if n % 2 == 0 and n + 2 < count else -1 for n in range(count)]
    tree["right_children"] = [max(left - 1, -1) for left in tree["left_children"]]
    tree["parents"], tree["tree_param"]["num_nodes"] = [0] * count, str(count)


DAMAGE = {
    "not an XGBoost model": lambda *_: b"\xff" * 99,
    "model in JSON": lambda *_: b"[" * 10**5,
    "NaN": setting("split_conditions", -1, float("nan")),
    "9 features": edited(lambda own, _: own["learner_model_param"].update(num_feature="9")),
    "beyond its 4": setting("split_indices", 0, 4),
    "loops": setting("left_children", 1, 0),
    "contradict": setting("parents", 1, 10**6),
    "without its sum_hessian": edited(lambda _, tree: tree.pop("sum_hessian")),
    "than it states": edited(lambda _, tree: tree["tree_param"].update(num_deleted="7")),
    "deeper than the limit": edited(chain),
    "past the limit": lambda *_: b" " * 2**21,
}


@pytest.mark.parametrize("words", DAMAGE)
def test_a_damaged_reply_is_rejected_by_name_and_the_run_goes_on(project, words, monkeypatch):
    monkeypatch.setattr(growth, "MAX_BYTES", 2**20)
    model, nodes, report = run(replace(project, turns=2), {2: DAMAGE[words]}, action="monitor")
    rejected = [entry for entry in report.entries() if entry.status == "rejected"]
    assert [(e.node_id, words in e.reason) for e in rejected] == [(nodes[2], True)] * 2
    assert project.booster(model).num_boosted_rounds() == 2 * (SITES - 1)


def test_a_cyclic_reply_must_keep_the_earlier_trees():
    def alter(learner, _):
        learner["gradient_booster"]["model"]["trees"][0]["split_conditions"][-1] += 0.1

    habits = {1: edited(alter), 2: lambda project, site, _: honest(project, site, b"")}
    _, nodes, report = run(federation("cyclic"), habits)
    assert {*statuses(report, nodes[1]), *statuses(report, nodes[2])} == {"rejected"}


def test_withholding_keeps_the_trees_from_a_rider_and_heals_for_a_site_that_failed(project):
    sizes, turns = [], iter(range(99))

    def rider(project, site, sent):
        sizes.append(len(model_of(json.loads(sent))["trees"]) if sent else 0)
        return sent

    def fails_first(project, site, sent):
        if not next(turns):
            raise OSError("the disk is full")
        project.booster(sent)  # as Flower's quickstart does after round 1
        return honest(project, site, sent)

    _, nodes, report = run(
        replace(project, turns=10), {1: rider, 2: fails_first}, action="withhold"
    )
    assert max(sizes) <= 1 and report.held.keys() == {nodes[1]}


def test_what_flowers_bagging_loses_is_told():
    project = federation("bagging", turns=2)
    assert growth.DROPPED_ROUNDS in run(replace(project, local_rounds=2))[2].notes
    classes = {"objective": "multi:softprob", "num_class": 2}
    assert growth.SEVERAL_OUTPUTS in run(replace(project, options=classes, turns=1))[2].notes
    whole = dict.fromkeys(range(SITES), lambda p, *rest: honest(replace(p, scheme="cyclic"), *rest))
    report = run(project, whole)[2]
    assert growth.WHOLE_MODEL in report.notes and not any(e.flagged for e in report.entries())


def test_several_classes_get_shares_under_the_cyclic_strategy():
    project = federation(
        "cyclic", options={"objective": "multi:softprob", "num_class": 2, "eta": 0.1}
    )
    _, nodes, report = run(project, {1: shuffled}, measures=True)
    assert min(report.contributions, key=lambda n: report.contributions[n].share) == nodes[1]


def test_another_format_is_passed_on_with_only_the_remedy_that_helps():
    def binary(project, *rest):
        return bytes(project.booster(honest(project, *rest)).save_raw("ubj"))

    project = federation("cyclic", turns=2, habits=dict.fromkeys(range(SITES), binary))
    model, _, report = run(project, project.habits, measures=True)
    assert model == project.run(project.strategy())[0]
    assert Note.OTHER_TREES in str(report) and "loss=" not in str(report)


def test_a_restored_guard_goes_on_in_the_middle_of_a_cycle(tmp_path):
    project = federation("cyclic", habits={2: copying(place=0)})
    whole, interrupted = project.guard(measures=True), project.guard(measures=True)
    configure = interrupted.configure_train

    def restarting(*arguments):
        interrupted.save(tmp_path / "guard.npz")
        vars(interrupted)["screen"] = project.guard(measures=True).screen
        interrupted.restore(tmp_path / "guard.npz")
        return configure(*arguments)

    interrupted.configure_train = restarting
    assert project.run(whole) == project.run(interrupted)
    assert whole.report.verdicts == interrupted.report.verdicts != {}
    assert whole.report.contributions == interrupted.report.contributions != {}


class InOrder(SimpleClientManager):
    def sample(self, *_, **__):
        return list(self.clients.values())


@pytest.mark.parametrize("action", ["exclude", "withhold"])
def test_the_legacy_api_judges_and_pays_too(project, action):
    project = replace(project, habits={2: copying(place=0)}, turns=6)
    kind = legacy.FedXgbBagging if project.scheme == "bagging" else legacy.FedXgbCyclic
    guard = LegacyFreeRiderGuard(kind(), action=action, loss=lambda p: project.losses(p.tensors[0]))
    manager, model = InOrder(), Parameters([], "")
    for site in range(SITES):
        manager.register(type("Proxy", (), {"cid": str(site)}))
    for round in range(1, project.rounds + 1):
        results = []
        for proxy, call in guard.configure_fit(round, model, manager):
            sent = b"".join(call.parameters.tensors)
            has_trees = sent and model_of(json.loads(sent))["trees"]
            reply = Parameters([project.reply(int(proxy.cid), sent if has_trees else b"")], "")
            results.append((proxy, FitRes(Status(Code.OK, ""), reply, 200, {})))
        model = guard.aggregate_fit(round, results, [])[0] or model
    assert guard.report.free_riders == {2} and guard.report.contributions[2].share == 0
    booster = xgboost.Booster(model_file=bytearray(model.tensors[0]))
    assert booster.num_boosted_rounds() == 6 * (SITES - 1)


@pytest.mark.parametrize(
    "options",
    [
        {"tree_method": "exact", "gamma": 5},
        {"grow_policy": "lossguide", "max_depth": 0, "max_leaves": 20},
        {"num_parallel_tree": 3, "subsample": 0.5},
        {"max_cat_to_onehot": 1},
    ],
    ids=["pruned", "by leaves", "parallel", "categories"],
)
def test_trees_of_other_kinds_are_read(project, options):
    def grow(project, site, sent):
        x, y = project.sites[site]
        kinds = {"feature_types": ["c", "q", "q", "q"]} if "max_cat_to_onehot" in options else {}
        rows = xgboost.DMatrix(np.c_[(x[:, 0] + 9).round(), x[:, 1:]], y, **kinds)
        start = project.booster(sent) if sent else None
        booster = xgboost.train(project.options | options, rows, 1, xgb_model=start)
        first = booster.num_boosted_rounds() - 1 if project.scheme == "bagging" else 0
        return bytes(booster[first:].save_raw("json"))

    report = run(replace(project, turns=3), dict.fromkeys(range(SITES), grow))[2]
    assert {entry.status for entry in report.entries()} == {"kept"} and not report.notes


def test_a_tree_with_the_same_gains_and_shifted_leaves_is_no_copy():
    project = federation("bagging", options={"objective": "reg:squarederror", "lambda": 0})
    sent = Forest.parse(honest(project, 0, b""))
    (tree,), sources = sent.trees, Sources(sent)
    assert sources.are_copied_by([replace(tree, values=2 * tree.values)])
    assert not sources.are_copied_by([replace(tree, values=tree.values + 0.01)])
