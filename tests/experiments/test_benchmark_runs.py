"""The benchmarks' resumable jobs."""

import json
import time
from argparse import Namespace
from functools import partial

from benchmarks.runs import run_all


def wait_for_lines(lines, ledger):
    """Finish only once other jobs have been kept, or give up."""
    for _ in range(3000):
        if (seen := len(ledger.read_text().splitlines())) >= lines:
            break
        time.sleep(0.01)
    return {"seen": seen}


def test_a_result_is_kept_while_an_earlier_job_still_runs_and_is_not_run_again(tmp_path):
    ledger = tmp_path / "runs.jsonl"
    work, given = partial(wait_for_lines, ledger=ledger), Namespace(out=tmp_path, workers=2)

    assert [run["seen"] for run in run_all(work, [(1,), (0,)], given)] == [1, 0]
    assert [run["seen"] for run in run_all(work, [(0,), (1,), (2,)], given)] == [0, 1, 2]
    assert [json.loads(line)["job"] for line in ledger.read_text().splitlines()] == [[0], [1], [2]]
