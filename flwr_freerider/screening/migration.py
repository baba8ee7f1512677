"""Guard state of earlier format versions, brought up to date one version at a time.

What a step leaves out starts afresh, and what is no longer used is ignored.
"""

import math
from collections import defaultdict

import numpy as np

from flwr_freerider.detection.betting import BETS
from flwr_freerider.detection.reasons import Sign
from flwr_freerider.detection.standing import Standing
from flwr_freerider.report.packed import PackedLedger
from flwr_freerider.storage import State

SILENCE = {Sign.UNCHANGED, Sign.RESCALED, Sign.OLD_MODEL}  # version 2 stored these very words


def migrated(state: State, version: int) -> State:
    for step in (_from_version_1, _from_version_2)[version - 1 :]:
        state = step(state)
    return state


def _from_version_2(state: State) -> State:
    report, drill, kind = state["report"], state.get("drill"), state["detector"]
    reasons, work = dict(report.get("reasons", ())), dict(report.get("work", ()))
    assessments = {
        node: {"standing": standing, "reason": reasons.get(node, ""), "work": work.get(node)}
        for node, standing in report["standings"]
    }
    for node, verdict in report["verdicts"]:
        assessments[node] = {"standing": "convicted", "reason": verdict, "work": work.get(node)}
    ledger = {"data": report["ledger"], "pages": report["pages"]}
    participation: dict[int, State] = defaultdict(lambda: {"kept": 0, "rounds": 0})
    convicted_in: dict[int, int] = {}
    for entry in PackedLedger(**ledger).entries():
        if entry.convicted:
            convicted_in.setdefault(entry.node_id, entry.round)
        else:
            convicted_in.pop(entry.node_id, None)
        participation[entry.node_id]["rounds"] += entry.phase == "train"
        participation[entry.node_id]["kept"] += (entry.phase, entry.status) == ("train", "kept")
    for case in state["casebook"]["cases"]:
        case["convicted_in"] = convicted_in.get(case["node_id"])
    recorder = {"assessments": assessments, "ledger": ledger, "participation": participation}
    for decoy in drill["decoys"].values() if drill else ():
        decoy["tracked"] = _tracked(decoy["casebook"], kind)
    if drill:
        drill["seen"] = list(map(dict, drill["seen"]))
    return state | {
        "detector_kind": kind,
        "tracked": _tracked(state["casebook"], kind),
        "recorder": report | recorder | {"round": state["round"]},
        "observer": drill,
        "reader": {"counters": state["counters"]},
        "forms": {"varied": state.get("varied", False)},
        "reply_kind": state.get("meaning", {}),
    }


def _tracked(casebook: State, kind: str) -> State:
    detector = casebook["detector"]
    if kind == "DefaultDetector":
        for _, record in detector["ledger"]["records"]:
            _update_record(record)
        detector["checks"] |= _merged_checks(detector["checks"])
    return {"detector": detector, "cases": {case["node_id"]: case for case in casebook["cases"]}}


def _update_record(record: State) -> None:
    """Strikes for silence lapse, and a conviction for that alone is one that work lifts."""
    reasons = {charge["reason"] for charge in record["charges"]}
    if reasons and reasons <= SILENCE:
        record |= {"silence": record["conviction"], "conviction": "", "strikes": 0.0, "charges": []}
    record["kept"] = int(not record.get("silence"))
    work = record["work"]
    work |= {"standing": work.get("status", Standing.UNDECIDED), "is_twin": bool(work.get("lack"))}


def _merged_checks(checks: State) -> State:
    def clients(check: str) -> dict[int, State]:
        return dict(checks.get(check, {}).get("clients", ()))

    def until(check: str, excuse: str, node: int) -> int:
        grants = dict(checks[check]["excuses"]["until"])  # what held for everyone is under -1
        return int(max(grants.get(holder, {}).get(excuse, 0) for holder in (node, -1)))

    repeats, versions = clients("repeat"), clients("recycled")
    activities = {
        node: {"trained": old["trained"], "silent": old.get("skips", 0)}
        | ({"reply": old["answer"]} if "answer" in old else {})
        for node, old in clients("nothing-new").items()
    }
    habits = {
        node: {
            "loud_rounds": old["loud_rounds"],
            "trained_until": until("noise", "one-layer", node),
            "loud_until": until("noise", "privacy-noise", node),
        }
        for node, old in clients("noise").items()
    }
    trails = {
        node: old | {"excused_until": until("persistence", "pattern", node)}
        for node, old in clients("persistence").items()
    }
    merged = {
        "watermark": {
            "tested": {node: old["version"] for node, old in clients("watermark").items()}
        },
        "copied": {
            "clients": {n: repeats.get(n, {}) | versions.get(n, {}) for n in repeats | versions}
        },
        "unstructured": {"streaks": clients("random-weights"), "habits": habits, "trails": trails},
        "silence": {"clients": activities},
        "delta-dagmm": {"dagmm": checks.get("delta-dagmm")},
    }
    if recent := checks.get("work"):
        merged["work"] = {"recent": recent | {"blocks": dict(recent["blocks"])}}
    return merged


def _from_version_1(state: State) -> State:
    cases = [case | {"node_id": node} for node, case in state["docket"]["cases"]]
    detector = state["docket"]["detector"]
    if state["detector"] == "DefaultDetector":
        detector = _default_detector(state, {case["node_id"]: case["memory"] for case in cases})
        cases = [case | {"memory": {}} for case in cases]
    standings = [(case["node_id"], Standing.UNDECIDED) for case in cases]
    versions = [version for version in state["history"]["versions"] if version["blocks"]]
    return state | {
        "report": state["report"] | {"standings": standings},
        "history": state["history"] | {"versions": versions} | ({} if versions else {"digest": ""}),
        "casebook": {"cases": cases, "detector": detector},
        "marker": {"carried": sorted(versions[-1]["marks"]) if versions else []},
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
