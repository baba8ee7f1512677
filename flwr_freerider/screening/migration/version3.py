"""From format version 3 to 4: no watermark, no conviction for silence, and books of shares."""

import math
from collections.abc import Callable

import numpy as np

from flwr_freerider.contribution.account import Account
from flwr_freerider.detection.checks.work.peers import LARGEST_BLOCK
from flwr_freerider.detection.geometry import ratio
from flwr_freerider.detection.reasons import NO_PROOF, SILENT_TURNS
from flwr_freerider.detection.standing import Standing
from flwr_freerider.storage import State

WAS_SILENT = f"It has contributed nothing lately. {NO_PROOF}"


def upgraded(state: State) -> State:
    if meter := state.get("meter"):
        state["measuring"] = _measuring(meter, state["recorder"])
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


def _measuring(meter: State, recorder: State) -> State:
    """Version 3 has sums by node. They become one row of the books, which gives the same shares."""
    names, accounts = dict(recorder["names"]), dict(meter["accounts"])
    members = {node: names.get(node) or f"Node {node}" for node in accounts}
    by_member = {members[node]: account for node, account in accounts.items()}
    rates = dict.fromkeys(by_member, 0.0)
    for node, account in accounts.items():
        rates[members[node]] += float(ratio(account["gain"][0], account["everyones"][0]))
    offered = max((float(account["everyones"][0]) for account in accounts.values()), default=0)

    def row(value: Callable[[State], float]) -> np.ndarray:
        return np.array([[value(account) for account in by_member.values()]], float)

    books = {
        "members": list(by_member),
        "rounds": np.array([recorder["round"]]),
        "sampled": np.array([float(recorder["round"])]),
        "due": row(lambda account: account["turns"]),
        "worked": row(lambda account: account["activity"]),
        "points": offered * np.array([list(rates.values())]),
        "error": row(lambda old: Account(gain=old["gain"], everyones=old["everyones"]).error),
        "examples": max(meter["lengths"], default=0),
        "opening": recorder["round"],
    }
    new = meter | {"accounts": by_member} | ({"books": books} if accounts else {})
    return {"meter": new, "earlier": meter["earlier"], "names": members}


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
