"""Guard state of earlier format versions, brought up to date one version at a time."""

import math

import numpy as np

from flwr_freerider.detection.betting import BETS
from flwr_freerider.detection.standing import Standing
from flwr_freerider.storage import State

SILENCE = (
    "it returned the model that it was sent, unchanged",
    "it returned the model that it was sent, only scaled or shifted",
    "it returned a model that the server had sent earlier",
)


def migrated(state: State, version: int) -> State:
    for step in (_from_version_1, _from_version_2)[version - 1 :]:
        state = step(state)
    return state


def _from_version_2(state: State) -> State:
    if state["detector"] == "DefaultDetector":
        decoys = state["drill"]["decoys"].values() if state["drill"] else ()
        for holder in (state, *decoys):
            _update_default_detector(holder["casebook"]["detector"])
    return state


def _update_default_detector(detector: State) -> None:
    """Strikes for silence lapse, and a conviction for that alone is one that work lifts."""
    for _, record in detector["ledger"]["records"]:
        reasons = [charge["reason"] for charge in record["charges"]]
        if reasons and set(reasons) <= set(SILENCE):
            record |= {"silence": record["conviction"], "conviction": "", "strikes": 0.0}
            record["charges"] = []
        record["kept"] = int(not record.get("silence"))
    checks = detector["checks"]
    for name, kept in [
        ("nothing-new", {"trained": "trained", "skips": "silent", "answer": "reply"}),
        ("watermark", {"version": "version"}),
        ("noise", {"loud_rounds": "loud_rounds"}),
    ]:
        for _, client in checks.get(name, {}).get("clients", ()):
            renamed = {new: client[old] for old, new in kept.items() if old in client}
            client.clear()
            client.update(renamed)
    checks["nothing-new"] |= {"questions": 0, "last_step": None}
    for name, excuse, field in [
        ("noise", "one-layer", "trained_until"),
        ("noise", "privacy-noise", "loud_until"),
        ("persistence", "pattern", "excused_until"),
    ]:
        grants = dict(checks[name]["excuses"]["until"]) if name in checks else {}
        for node, client in checks[name]["clients"] if grants else ():
            # Version 2 kept what was granted to everyone under -1.
            client[field] = max(grants.get(holder, {}).get(excuse, 0) for holder in (node, -1))


def _from_version_1(state: State) -> State:
    cases = [case | {"node_id": node} for node, case in state["docket"]["cases"]]
    detector = state["docket"]["detector"]
    if state["detector"] == "DefaultDetector":
        detector = _default_detector(state, {case["node_id"]: case["memory"] for case in cases})
        cases = [case | {"memory": {}} for case in cases]
    standings = [(case["node_id"], Standing.UNDECIDED) for case in cases]
    versions = [version for version in state["history"]["versions"] if version["blocks"]]
    return {
        "detector": state["detector"],
        "round": state["round"],
        "report": state["report"]
        | {"standings": standings, "reasons": [], "work": [], "checks": {}}
        | {"excuses": {}, "drill": {}, "pardons": []},
        "drill": None,
        "history": state["history"] | {"versions": versions} | ({} if versions else {"digest": ""}),
        "casebook": {"cases": cases, "detector": detector},
        "counters": state["counters"],
        "varied": False,
        "meaning": {"known": "", "last": []},
        "marker": {
            "carried": sorted(versions[-1]["marks"]) if versions else [],
            "born_zero": [],
            "credit": [],
        },
    }


def _default_detector(state: State, memories: dict[int, State]) -> State:
    """Convictions, strikes, watermark evidence, who has trained, and Delta-DAGMM's network."""
    saved, verdicts = state["docket"]["detector"], dict(state["report"]["verdicts"])
    records = [(node, _record(memory, verdicts.get(node, ""))) for node, memory in memories.items()]
    activities = [(node, {"trained": "trained" in memory}) for node, memory in memories.items()]
    versions = [(node, {"version": memory.get("version", 0)}) for node, memory in memories.items()]
    return {
        "ledger": {"records": records, "accounts": saved["clients"]},
        "checks": {
            "nothing-new": {"clients": activities},
            "watermark": {"clients": versions},
            "delta-dagmm": saved["dagmm"],
        },
    }


def _record(memory: State, verdict: str) -> State:
    record = {
        "strikes": memory.get("strikes", 0.0),
        "conviction": verdict,
        "charges": [],
        "work": {},
    }
    if "marks" not in memory:
        return record
    wealth = np.full(len(BETS), memory["marks"] - math.log(len(BETS)))
    return record | {"wealth": {"watermark": wealth}, "tests": {"watermark": int(memory["tests"])}}
