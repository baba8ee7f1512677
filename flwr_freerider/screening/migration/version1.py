"""From format version 1 to 2."""

from flwr_freerider.detection.standing import Standing
from flwr_freerider.storage import State

# A case has only the reason for its latest flag.
SILENCE = ("the model that it had been sent, unchanged", "the very model that the server sent")


def upgraded(state: State) -> State:
    cases = [case | {"node_id": node} for node, case in state["docket"]["cases"]]
    detector = state["docket"]["detector"]
    if state["detector"] == "DefaultDetector":
        detector = _default_detector(state, cases)
        cases = [case | {"memory": {}} for case in cases]
    standings = [(case["node_id"], Standing.UNDECIDED) for case in cases]
    versions = [version for version in state["history"]["versions"] if version["blocks"]]
    return state | {
        "report": state["report"] | {"standings": standings},
        "history": state["history"] | {"versions": versions},
        "casebook": {"cases": cases, "detector": detector},
    }


def _default_detector(state: State, cases: list[State]) -> State:
    """Convictions, strikes, who has trained, and Delta-DAGMM's network."""
    verdicts = dict(state["report"]["verdicts"])
    records = [(one["node_id"], _record(one, verdicts.get(one["node_id"], ""))) for one in cases]
    activities = [(one["node_id"], _activity(one)) for one in cases]
    dagmm = state["docket"]["detector"]["dagmm"]
    return {
        "ledger": {"records": records},
        "checks": {"nothing-new": {"clients": activities}, "delta-dagmm": dagmm},
    }


def _record(case: State, verdict: str) -> State:
    if _was_silent(case):
        return {"silence": verdict, "charges": [], "work": {}}
    strikes = case["memory"].get("strikes", 0.0)
    return {"strikes": strikes, "conviction": verdict, "charges": [], "work": {}}


def _activity(case: State) -> State:
    return {"trained": "trained" in case["memory"], "skips": case["flags"] * _was_silent(case)}


def _was_silent(case: State) -> bool:
    return any(words in case["reason"] for words in SILENCE)
