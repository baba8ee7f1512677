from dataclasses import replace
from pathlib import Path

import pytest

from flwr_freerider.report.snapshot import Report
from flwr_freerider.report.terminal import print_summary
from tests.report.runs import consortium


@pytest.fixture
def printed(capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "200")

    def printed(summary):
        print_summary(summary, Path("run"))
        return " ".join(capsys.readouterr().out.replace("│", "").split())

    return printed


def test_it_has_each_standing_with_its_work_and_reason_and_what_ran(printed):
    report = replace(consortium(), notes={"An \x1b[2J escape.": [1]}, excuses={"pause": 1})
    text = printed(report.summary())
    assert text.index("convicted It sent noise.") < text.index(
        "unproven 0.00 ± 0.04 It is unproven"
    )
    for line in [
        "Site working working 0.71 ± 0.05 It is working.",
        "Clients: 1 working, 1 undecided, 1 idle, 1 unproven, 1 convicted, 1 unjudged",
        "Excuse pause: 1 reply",
        "Abstained: watermark (never ran): the model is too small",
        "Drill, not caught here: mimic",
        "Drill, caught in round 2 (convicted): echo",
        r"Note: An \x1b[2J escape.",
    ]:
        assert line in text


@pytest.mark.parametrize(
    ("riders", "line"), [([], "False accusations 0"), (["7"], "Recall 0.000, false accusations 0")]
)
def test_there_is_no_precision_when_nobody_was_named(printed, riders, line):
    scores = {"precision": 1.0, "recall": 0.0, "f1": 0.0, "false_accusations": 0}
    text = printed(Report().summary() | scores | {"true_free_riders": riders})
    assert "nobody was shown to work" in text and line in text
    assert "recision" not in text and "F1" not in text
