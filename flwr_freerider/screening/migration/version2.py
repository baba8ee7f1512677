"""From format version 2 to 3."""

from collections import defaultdict

from flwr_freerider.detection.standing import Standing
from flwr_freerider.report.packed import PackedLedger
from flwr_freerider.storage import State

SILENCE = {
    "it returned the model that it was sent, unchanged",
    "it returned the model that it was sent, only scaled or shifted",
    "it returned a model that the server had sent earlier",
}


def upgraded(state: State) -> State:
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
    }


def _tracked(casebook: State, kind: str) -> State:
    detector = casebook["detector"]
    if kind == "DefaultDetector":
        for _, record in detector["ledger"]["records"]:
            _update_record(record)
        detector["checks"] |= _merged_checks(detector["checks"])
    return {"detector": detector, "cases": {case["node_id"]: case for case in casebook["cases"]}}


def _update_record(record: State) -> None:
    """Strikes for silence lapse, and a conviction for that alone is kept apart."""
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
        "copied": {"clients": clients("repeat")},
        "unstructured": {"streaks": clients("random-weights"), "habits": habits, "trails": trails},
        "silence": {"clients": activities},
        "delta-dagmm": {"dagmm": checks.get("delta-dagmm")},
    }
    if recent := checks.get("work"):
        merged["work"] = {"recent": recent | {"blocks": dict(recent["blocks"])}}
    return merged
