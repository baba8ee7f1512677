"""`guard.report`: what the guard had found at the moment that it was read."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from decimal import Decimal
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

from flwr_freerider.contribution.account import Contribution
from flwr_freerider.contribution.books import Books
from flwr_freerider.detection.standing import Standing, WorkScore
from flwr_freerider.errors import FreeRiderError
from flwr_freerider.events import Banned, Pardoned
from flwr_freerider.gate.holds import Hold
from flwr_freerider.report.entry import CheckTally, DrillResult, Entry, Participation
from flwr_freerider.report.packed import PackedLedger
from flwr_freerider.storage import State

if TYPE_CHECKING:
    from flwr_freerider.report.statement.lines import Statement
    from flwr_freerider.report.view import RunView


class ReadOnly(dict[Any, Any]):
    """Unlike a mapping proxy, it can be pickled and written as JSON."""

    def _refuse(self, *_: Any, **__: Any) -> NoReturn:
        raise FreeRiderError("a report is read-only: use guard.pardon, or the option names=")

    __setitem__ = __delitem__ = __ior__ = _refuse
    clear = pop = popitem = setdefault = update = _refuse

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (dict(self),)


@dataclass(frozen=True)
class Report:
    """A read-only snapshot of what was found. Read `guard.report` again for a newer one.

    Attributes:
        entries: Gives the scores, flags and reasons of one round, or of all in order.
        verdicts: For each node in `free_riders`, a reason that could be sent to its owner.
        names: Optional names for nodes, which every view shows.
        notes: What could not be tested or aggregated, with the rounds in which that was so.
        standings: Each node that has been asked to train.
        reasons: For each node that is not convicted, the reason for its standing.
        work: Each node's work score with its standard error, where the model gives one.
        contributions: With `loss=`, each node's `share`, with its interval from `low` to `high`.
        participation: Each node's claimed `examples`, its `weight` and its rounds `kept`.
        checks: For each of the detector's checks, how often it ran and why it abstained.
        excuses: How many replies each excuse covered.
        drill: With `drill=True`, how each attack's decoy has fared.
        pardons: Every pardon, with its round and reason.
        bans: For each node that you have banned with `ban`, the round and your reason.
        held: Under `action="withhold"`, each node that is held back: `since` when, the `reason`,
            and the `newest_model` that it was sent.
        unmeasured: With `loss=`, why the latest round's contributions were not measured, if so.
        rounds: Those that have entries.
        config: The options that the page shows.
        run_name: The name of an audit's or a run's folder. A guard's own report has none.
        date: The day on which this snapshot was made, in UTC.

    Examples:
        >>> import tempfile
        >>> from flwr_freerider import FreeRiderGuard
        >>> report = FreeRiderGuard(names={7: "Clinic A"}).report
        >>> for node_id, reason in report.verdicts.items():
        ...     print(report.names[node_id], reason)
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     report.write_html(f"{folder}/report.html", run_name="Spring trial")
        ...     report.write_record("Clinic A", f"{folder}/a.html", run_name="Spring trial")
        ...     report.write_csv(f"{folder}/ledger.csv")
    """

    entries: Callable[..., Iterator[Entry]] = field(default=PackedLedger().entries, repr=False)
    verdicts: Mapping[int, str] = field(default_factory=dict)
    names: Mapping[int, str] = field(default_factory=dict)
    notes: Mapping[str, list[int]] = field(default_factory=dict)
    standings: Mapping[int, Standing] = field(default_factory=dict)
    reasons: Mapping[int, str] = field(default_factory=dict)
    work: Mapping[int, WorkScore] = field(default_factory=dict)
    contributions: Mapping[int, Contribution] = field(default_factory=dict)
    participation: Mapping[int, Participation] = field(default_factory=dict)
    checks: Mapping[str, CheckTally] = field(default_factory=dict)
    excuses: Mapping[str, int] = field(default_factory=dict)
    drill: Mapping[str, DrillResult] = field(default_factory=dict)
    pardons: Sequence[Pardoned] = field(default_factory=list)
    bans: Mapping[int, Banned] = field(default_factory=dict)
    held: Mapping[int, Hold] = field(default_factory=dict)
    unmeasured: str = ""
    books: Books = field(default_factory=Books, repr=False, compare=False)
    rounds: Sequence[int] = field(default_factory=list)
    config: Mapping[str, Any] = field(default_factory=dict)
    run_name: str = field(default="", compare=False)
    date: str = field(default_factory=lambda: str(datetime.now(UTC).date()), compare=False)

    def __post_init__(self) -> None:
        vars(self).update({k: ReadOnly(v) for k, v in vars(self).items() if isinstance(v, dict)})

    def __str__(self) -> str:
        """The summary with which a run ends."""
        from flwr_freerider.report.summary import summary

        return "\n".join(summary(self._view()))

    @property
    def free_riders(self) -> set[int]:
        """The node ids of the convicted, and of idle clients that have never contributed."""
        return set(self.verdicts)

    def statement(
        self,
        *,
        first: int | None = None,
        last: int | None = None,
        pool: int | float | str | Decimal | None = None,
        run_name: str = "",
    ) -> "Statement":
        """Each member's share of a period, by name. It needs `loss=`.

        Args:
            first: The period's first round. Worth is carried over from the rounds before it.
            last: Its last round. By default the period has all the rounds so far.
            pool: The sum to divide, if there is one.
            run_name: What the pages call this run.
        """
        from flwr_freerider.report.statement.lines import Statement, period_of

        if not self.books.examples:
            cause = self.unmeasured or "Give the guard loss=, or the run its contribution option."
            raise FreeRiderError(f"there are no shares to state. {cause}")
        return Statement(
            period_of(self.books, first, last), pool, run_name or self.run_name, self.date
        )

    def write_html(self, path: str | PathLike[str], *, run_name: str = "") -> None:
        """Write a page that explains the verdicts. It is one file, and needs no network.

        It names every client, so it is for the operator. Give a site `write_record`'s page.

        Args:
            path: The file to write.
            run_name: What the page calls this run.
        """
        from flwr_freerider.report.html import write_html

        write_html(self._view(run_name), Path(path))

    def write_record(
        self, site: int | str, path: str | PathLike[str], *, run_name: str = ""
    ) -> None:
        """Write one site's record, as a page that names no other site and can be sent to it.

        Args:
            site: Its node id, or its name in `names=`.
            path: The file to write.
            run_name: What the page calls this run.
        """
        from flwr_freerider.report.html import write_record

        view = self._view(run_name)
        write_record(view, view.find(site), Path(path))

    def write_csv(self, path: str | PathLike[str]) -> None:
        """Write the ledger for a spreadsheet, with a row for each client in each round."""
        from flwr_freerider.report.spreadsheet import write_csv

        write_csv(self._view(), Path(path))

    def summary(self) -> State:
        """Its part of summary.json. Node ids are text, as JSON readers round 64-bit numbers."""
        by_node: dict[str, Mapping[int, Any]] = {
            "verdicts": self.verdicts,
            "standings": self.standings,
            "reasons": self.reasons,
            "work": {node: work._asdict() for node, work in self.work.items()},
            "contributions": {node: vars(one) for node, one in self.contributions.items()},
            "participation": {node: vars(one) for node, one in self.participation.items()},
            "names": self.names,
            "bans": {node: vars(one) | {"node_id": str(node)} for node, one in self.bans.items()},
            "held": {node: vars(hold) for node, hold in self.held.items()},
        }
        return {
            **{key: {str(n): value for n, value in one.items()} for key, one in by_node.items()},
            "checks": {name: vars(tally) for name, tally in self.checks.items()},
            "excuses": dict(self.excuses),
            "drill": {name: vars(result) for name, result in self.drill.items()},
            "pardons": [vars(one) | {"node_id": str(one.node_id)} for one in self.pardons],
            "notes": dict(self.notes),
            "unmeasured": self.unmeasured,
            "date": self.date,
        }

    def _view(self, run_name: str = "") -> "RunView":
        from flwr_freerider.report.view import RunView

        return replace(RunView(**vars(self)), run_name=run_name or self.run_name)
