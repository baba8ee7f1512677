"""A corner of the benchmarks on other people's trainers."""

from dataclasses import replace

import pytest

from benchmarks import small_models
from benchmarks.detection import UNINFORMED
from benchmarks.strangers import habits, pytorch, scikit
from benchmarks.strangers.project import TUNED_ON, Project

LOGISTIC, _, MLP = small_models.MODELS


@pytest.mark.parametrize(
    ("family", "project"),
    [
        # Honest updates that are all but noise
        (scikit.Perceptron, Project.draw(106, crowd=False)),
        (scikit.Perceptron, Project.draw(606, crowd=False)),
        (pytorch.BagOfWords, Project.draw(814, crowd=False)),
        # A penalty that leaves some clients nothing but an intercept
        (scikit.ElasticNet, Project.draw(1_000_119, crowd=True)),
        # Steps so small that half precision leaves the same few digits of each
        (habits.PrivateSgd, Project.draw(40235, crowd=True)),
        (pytorch.BagOfWords, Project.draw(2_001_415, crowd=True)),
        # Uploads too sparse to resemble each other, in a small model
        (habits.SparseUploads, replace(Project.draw(2_000_638, crowd=False), rounds=30)),
        # Weight decay alone, on a hinge loss, lies among the steps but for its rounding
        (scikit.Sgd, Project(20026, 3, 35, examples=120, inequality=2, server="FedAdam")),
        # A random few weights, whose residual is like noise
        (habits.SparseUploads, Project(40195, 2, 35, examples=50, skew=0.2)),
        # One of two sites alone trains a layer, so that the step there is its own update
        (habits.FrozenLayers, Project(60058, 2, 14, examples=20, inequality=1, skew=1, clip=0.1)),
        # One step of Adam is little more than signs, which stay the same
        (
            habits.LateData,
            replace(
                Project.draw(50023, False), clients=3, rounds=35, inequality=2, server="FedAvg"
            ),
        ),
        # A lone layer whose honest updates range all the way down to noise
        (scikit.Sgd, replace(Project.draw(5_000_305, crowd=True), rounds=3)),
        (scikit.Mlp, Project(1, clients=5, server="FedAdam", dtype="float16")),
        (scikit.Logistic, Project(2, clients=5, skew=0.2, server="FedAvgM")),
    ],
)
def test_honest_federations_are_not_flagged(family, project):
    report, _ = project.run(family)
    assert not any(entry.flagged for entry in report.entries())
    assert any(entry.scores for entry in report.entries())


@pytest.mark.exhaustive
@pytest.mark.parametrize("family", TUNED_ON)
def test_no_family_is_convicted(family):
    report, _ = Project(3, clients=6, rounds=40, inequality=0.5, skew=1).run(TUNED_ON[family])
    assert not report.free_riders and len(report.rounds) == 40


@pytest.mark.parametrize(
    ("model", "attack"),
    [
        pytest.param(model, attack, marks=[] if quick else [pytest.mark.exhaustive])
        for model in (LOGISTIC, MLP)
        for attack in UNINFORMED
        for quick in [model == LOGISTIC and attack in ("uniform", "linear", "advanced")]
    ],
)
def test_a_rider_is_convicted_on_a_small_model(model, attack):
    result = small_models.judge(model, attack, seed=1)
    assert result["round"] and not result["wronged"]
