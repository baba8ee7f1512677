"""From format version 3 to 4: the watermark's evidence lapses, and silence convicts nobody."""

import math

import numpy as np

from flwr_freerider.detection.checks.work.peers import LARGEST_BLOCK
from flwr_freerider.detection.reasons import NO_PROOF, SILENT_TURNS
from flwr_freerider.detection.standing import Standing
from flwr_freerider.storage import State

WAS_SILENT = f"It has contributed nothing lately. {NO_PROOF}"


def upgraded(state: State) -> State:
    if state["detector_kind"] != "DefaultDetector":
        return state
    recorder, cases = state["recorder"], dict(state["tracked"]["cases"])
    assessments = recorder["assessments"] = dict(recorder["assessments"])
    for node, record in _upgrade_detector(state["tracked"]["detector"]).items():
        assessment = assessments.get(node, {})
        # `require_work` convicts an idle client with nothing in its record, and still may.
        is_too_soon = record["idle"] and record["idle_turns"] < SILENT_TURNS
        was_for_silence = not record.get("conviction") and (record.get("silence") or is_too_soon)
        if assessment.get("standing") == Standing.CONVICTED and was_for_silence:
            assessment |= {"standing": Standing.IDLE, "reason": WAS_SILENT}
            cases[node]["convicted_in"] = None
        if assessment.get("standing") == Standing.IDLE:
            assessment["never_contributed"] = record["never_contributed"]
    recorder["checks"] = _without_watermark(recorder.get("checks", ()))
    for decoy in state["observer"]["decoys"].values() if state["observer"] else ():
        _upgrade_detector(decoy["tracked"]["detector"])
    return state


def _upgrade_detector(detector: State) -> dict[int, State]:
    """Returns its records, by node id."""
    checks, records = detector["checks"], dict(detector["ledger"]["records"])
    noise = checks["unstructured"]
    noise |= {"noise_histories": noise["habits"], "patterns": noise["trails"]}
    if recent := checks.get("work", {}).get("recent"):
        recent["blocks"] = {key: _narrowed(block) for key, block in dict(recent["blocks"]).items()}
    activities = dict(checks["silence"]["clients"])
    for node, record in records.items():
        activity = activities.get(node, {})
        was_convicted, silent = (
            record.get("silence") and not record["kept"],
            activity.get("silent", 0),
        )
        # Only a client with examples enough could be convicted.
        activity["missed"] = silent if was_convicted else 0
        record |= {
            "idle": WAS_SILENT if was_convicted else record.get("idle", ""),
            "idle_turns": silent,
            "never_contributed": activity["missed"] >= SILENT_TURNS and not activity["trained"],
            "wealth": _without_watermark(record.get("wealth", ())),
            "tests": _without_watermark(record.get("tests", ())),
            "charges": [one for one in record["charges"] if one.get("check") != "watermark"],
        }
    return records


def _narrowed(updates: np.ndarray) -> np.ndarray:
    """Version 3 kept up to twice as many columns of each recent update."""
    return updates[:, :, : math.ceil(LARGEST_BLOCK / updates.shape[1])]


def _without_watermark(by_check: State) -> State:
    return {check: value for check, value in dict(by_check).items() if check != "watermark"}
