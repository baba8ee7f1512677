"""Made-up runs, in memory and on disk."""

import json
import random
from pathlib import Path

from flwr_freerider import Pardoned, Standing
from flwr_freerider.detection.standing import WorkScore
from flwr_freerider.report.entry import CheckTally, DrillResult, Entry
from flwr_freerider.report.view import RunView
from flwr_freerider.storage import FORMAT_VERSION

LAST_NODE = 2**64 - 1
MARKUP = '"><img src=x onerror="document.title=1"></title></style><script>x=1</script>{{ 7*7 }}'


def view_of(*entries: Entry, **fields) -> RunView:
    return RunView(entries.__iter__, **{"verdicts": {}, "names": {}, "notes": {}} | fields)


def node(index: int) -> int:
    return LAST_NODE - index


def simulation(clients: int = 10, rounds: int = 6) -> RunView:
    """Client 1 rides and is caught, as is every hundredth after it. Client 2 rides unseen, client
    3 is honest but convicted, and clients 4, 5 and 6 each have a mishap in round 2."""
    rng = random.Random(0)
    caught = set(range(1, clients, 100))
    mishaps = {
        4: ("rejected", "its array 'w' holds NaN or infinity"),
        5: ("missing", "no reply came"),
        6: ("kept", "its count of 1e+09 examples was cut to the largest of the usual ones"),
    }
    entries = []
    for round in range(1, rounds + 1):
        for index in range(clients):
            suspect = index in caught or index == 3
            status, reason = ("excluded", "its update was noise") if suspect else ("kept", "")
            if round == 2:
                status, reason = mishaps.get(index, (status, reason))
            scores = {
                "evidence": min(1.0, round / 3) if suspect else 0.0,
                "coherence": rng.randrange(10**5) / 10**5,
                "replay": rng.randrange(-30000, 30000) / 10**4,
                "energy": rng.randrange(10**4, 10**5) / (100 if suspect else 10**4),
                "threshold": 19.0,
            }
            scores = {} if status in ("rejected", "missing") else scores
            convicted = suspect and round >= 3
            entries.append(
                Entry(round, node(index), "train", status, suspect, convicted, reason, scores)
            )
    return view_of(
        *entries,
        verdicts={node(index): f"Client {index} sent noise." for index in [*caught, 3]},
        names={node(index): f"client-{index}" for index in range(clients)},
        attacks={node(index): "linear" for index in caught} | {node(2): "mimic"},
        history=[{"train_loss": 2.0, "accuracy": n / (n + 2)} for n in range(1, rounds + 1)],
        config={"dataset": "digits", "detector": "default", "action": "exclude", "rounds": rounds},
    )


def consortium() -> RunView:
    """A real federation with a client of each standing, named after it, and no known truth."""
    nodes = {standing: node(index) for index, standing in enumerate(Standing)}
    work = {"work": 0.712, "work-error": 0.05, "replay": -0.0}
    return view_of(
        *(Entry(1, one, "train", "kept", standing="undecided") for one in nodes.values()),
        Entry(2, nodes["working"], "train", "kept", scores=work, standing="working"),
        Entry(2, nodes["idle"], "train", "excluded", False, False, "it slept", {}, "idle", "pause"),
        verdicts={nodes["convicted"]: "It sent noise."},
        names={one: f"Site {standing}" for standing, one in nodes.items()},
        standings={one: standing for standing, one in nodes.items()},
        reasons={nodes[s]: f"It is {s}." for s in ("working", "idle", "unproven", "unjudged")},
        work={nodes["working"]: WorkScore(0.712, 0.05), nodes["unproven"]: WorkScore(-1e-4, 0.04)},
        checks={"noise": CheckTally(2), "replay": CheckTally(0, 2, "the model is too small")},
        drill={
            "echo": DrillResult("It echoed.", 2, Standing.CONVICTED, 2),
            "lazy": DrillResult("It needs data."),
            "mimic": DrillResult("No check flagged it.", 2),
        },
        pardons=[Pardoned(1, nodes["undecided"], "Site undecided", "It was a bug.")],
    )


def with_text(text: str) -> RunView:
    """A run with `text` in every place that takes any."""
    return view_of(
        Entry(1, LAST_NODE, "train", "excluded", True, True, text, {text: 1.0}, excuse=text),
        Entry(1, LAST_NODE, "evaluate", "rejected", False, True, text),
        verdicts={LAST_NODE: text},
        names={LAST_NODE: text},
        notes={text: [1]},
        attacks={LAST_NODE: text},
        checks={text: CheckTally(0, 1, text)},
        drill={text: DrillResult(text, 1)},
        pardons=[Pardoned(1, LAST_NODE, text, text)],
        config={"detector": text, "dataset": text, text: text},
    )


def save(view: RunView, folder: Path) -> Path:
    """Lay a view out as a run folder."""
    version = {"format_version": FORMAT_VERSION}
    summary = {
        "rounds": max(entry.round for entry in view.entries()),
        "verdicts": view.verdicts,
        "names": view.names,
        "notes": view.notes,
        "true_free_riders": None if view.attacks is None else list(map(str, view.attacks)),
        "attacks": view.attacks or {},
        "history": view.history,
        "standings": view.standings,
        "reasons": view.reasons,
        "work": {node: work._asdict() for node, work in view.work.items()},
        "checks": {name: vars(tally) for name, tally in view.checks.items()},
        "drill": {name: vars(result) for name, result in view.drill.items()},
        "pardons": list(map(vars, view.pardons)),
    }
    lines = (vars(entry) | {"node_id": str(entry.node_id), "name": ""} for entry in view.entries())
    (folder / "config.json").write_text(json.dumps(version | view.config))
    name = "summary.json" if view.finished else "progress.json"
    (folder / name).write_text(json.dumps(version | summary))
    (folder / "ledger.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines))
    return folder
