"""What the two guards have in common: options, the report, pardons and saved state."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any, ClassVar, Generic, TypeVar

from numpy.typing import ArrayLike

from flwr_freerider.detection.base import Detector
from flwr_freerider.detection.checks.base import Check
from flwr_freerider.drill.play import screen_for
from flwr_freerider.errors import FreeRiderError
from flwr_freerider.report.entry import Phase
from flwr_freerider.report.snapshot import Report
from flwr_freerider.screening.aggregation import Aggregator, Result
from flwr_freerider.screening.announcer import Listener, log
from flwr_freerider.screening.codec import Returned, Tensors
from flwr_freerider.screening.decoders import Decoder
from flwr_freerider.screening.migration import migrated
from flwr_freerider.screening.nodes import as_node_id
from flwr_freerider.screening.options import MAX_COUNT_RATIO, Action, Options
from flwr_freerider.screening.reasons import Note
from flwr_freerider.screening.screen import Screen
from flwr_freerider.screening.stages import Decision
from flwr_freerider.storage import read_state, write_state
from flwr_freerider.strategies.wrappers import (
    boosting_of,
    is_flowers_own,
    privacy_around,
    strategies_within,
)

STATE_FORMAT = "guard state"

Wrapped = TypeVar("Wrapped")


class Guard(Generic[Wrapped]):
    _wraps: ClassVar[type]
    _default: ClassVar[type]
    _aggregation_hooks: ClassVar[dict[Phase, str]]
    screen: Screen  # for the built-in apps, and no public API

    def __init__(
        self,
        strategy: Wrapped | None = None,
        *,
        detector: str | Detector = "default",
        action: Action = "exclude",
        seed: int | None = None,
        false_accusation_rate: float = 1e-4,
        noisy_clients: bool = False,
        min_examples: int | None = None,
        trusted: Iterable[int] = (),
        output_layer: str | None = None,
        max_count_ratio: float | None = MAX_COUNT_RATIO,
        decode: Decoder | None = None,
        loss: Callable[[Any], ArrayLike] | None = None,
        require_work: bool = False,
        checks: Sequence[Check] = (),
        drill: bool = False,
        names: Mapping[int, str] | None = None,
        on_event: Listener | None = None,
        last_round: int | None = None,
    ) -> None:
        """Wrap a strategy.

        Args:
            strategy: The strategy that samples and aggregates. FedAvg if none is given.
            detector: A built-in detector's name, or a `Detector` of your own.
            action: "monitor" only reports. "exclude" leaves flagged and convicted clients' updates
                out of the aggregate. "ban" also sends convicted clients no further model.
                "withhold" excludes too, and sends a client a newer model only for a kept update.
            seed: Makes a run repeatable, and the weights that are read guessable. Leave it out in
                production.
            false_accusation_rate: The tolerated chance of accusing an honest client in a run.
            noisy_clients: Set this if honest clients add privacy noise: no noise is then left out.
            min_examples: The fewest with which a client takes a step: the batch size if short
                batches are dropped, or else 1. Unless told, the guard allows for any usual size.
            trusted: Node ids that are never flagged or held back, and whose counts are never cut.
            output_layer: The key of the array that Delta-DAGMM reads. It finds one by itself.
            max_count_ratio: A count of examples this many times the next smaller one is cut to
                that one. None cuts nothing.
            decode: For clients that send something other than weights: a function from the sent
                arrays and a reply's arrays to the client's weights, such as `from_changes`.
            loss: Fills `report.contributions`. It takes a model as `evaluate_fn` does, and returns
                the loss on the server's labelled examples: one number, or one for each example.
            require_work: Convict `unproven` clients too, and those `idle` for five turns in a row.
            checks: `Check`s of your own, which join those of the default detector.
            drill: Also judge decoy riders of the built-in attacks, to fill `report.drill`. They
                change neither a real client's evidence nor the model.
            names: A name for each node id, which the log, the events and the report show.
            on_event: A function that is given each `Event`. What it raises is only logged.
            last_round: The number of the last round. The guard logs its summary after that round.
                `FreeRiderGuard.start` needs no telling.
        """
        self.strategy: Wrapped = self._default() if strategy is None else strategy
        if not isinstance(self.strategy, self._wraps):
            raise FreeRiderError(
                f"{type(self).__name__} cannot wrap {self.strategy!r}: FreeRiderGuard takes an "
                "instance from flwr.serverapp.strategy, and LegacyFreeRiderGuard one from "
                "flwr.server.strategy"
            )
        options = Options.parse(
            detector=detector,
            action=action,
            seed=seed,
            false_accusation_rate=false_accusation_rate,
            noisy_clients=noisy_clients,
            min_examples=min_examples,
            trusted=trusted,
            output_layer=output_layer,
            max_count_ratio=max_count_ratio,
            decode=decode,
            loss=loss,
            require_work=require_work,
            checks=checks,
            drill=drill,
            names=names,
            on_event=on_event,
            last_round=last_round,
        )
        on_arrays = (lambda arrays: loss(self._as_model(arrays))) if loss else None
        # Past `__setattr__`, in case the strategy has a `screen` too
        vars(self)["screen"] = screen_for(options, on_arrays)

    @property
    def report(self) -> Report:
        """A read-only snapshot of what has been found so far. Print it for a summary.

        Examples:
            >>> from flwr_freerider import FreeRiderGuard
            >>> print(FreeRiderGuard().report)
            No client has been asked to train.
        """
        return self.screen.report()

    def pardon(self, node_id: int, reason: str = "") -> None:
        """Lift a node's conviction and ban, and forget the evidence. It can be convicted anew.

        Args:
            node_id: The node to pardon. One that the guard has never seen is only logged.
            reason: It is kept in `report.pardons`, with the round.

        Examples:
            >>> from flwr_freerider import FreeRiderGuard
            >>> guard = FreeRiderGuard()
            >>> for node_id in guard.report.free_riders:
            ...     guard.pardon(node_id, reason="Its data loader is mended.")
        """
        self.screen.pardon(as_node_id(node_id), str(reason or ""))

    def ban(self, node_id: int, reason: str = "") -> None:
        """Convict a node on your own word, and send it no further model, whatever the action.

        Args:
            node_id: The node to ban. It need not have connected yet. `pardon` lifts the ban.
            reason: It is kept in `report.bans`, and in the node's verdict.

        Examples:
            >>> from flwr_freerider import FreeRiderGuard
            >>> guard = FreeRiderGuard()
            >>> guard.ban(7, reason="Its contract has ended.")
            >>> guard.report.verdicts
            {7: 'The operator has banned it. Its contract has ended.'}
        """
        self.screen.access.ban(as_node_id(node_id), str(reason or ""))

    def earned(self, node_id: int) -> Any:
        """The newest model that a client may have under `action="withhold"`, to hand out.

        Returns:
            A model as `evaluate_fn` gets it: the latest one if the client is up to date, and the
            first one if it is unknown. None if it was banned before it had earned any.
        """
        model = self.screen.access.earned(as_node_id(node_id))
        return None if model is None else self._as_model(model)

    def save(self, path: str | PathLike[str]) -> None:
        """Save the evidence, the verdicts and the guard's secret, to outlive a restart.

        The file is replaced whole or not at all, and only its owner can read it.

        Examples:
            >>> import tempfile
            >>> from flwr_freerider import FreeRiderGuard
            >>> with tempfile.TemporaryDirectory() as folder:
            ...     FreeRiderGuard().save(f"{folder}/guard.npz")
            ...     FreeRiderGuard().restore(f"{folder}/guard.npz")
        """
        write_state(Path(path), STATE_FORMAT, self.screen.state())

    def restore(self, path: str | PathLike[str]) -> None:
        """Take up what `save` wrote. The guard must have the same detector.

        If its action would serve clients that were banned or held back, it takes the saved action
        instead, and logs that. Set `guard.action` afterwards to serve them.
        """
        state = read_state(Path(path), STATE_FORMAT, migrated)
        detector = self.screen.tracked.detector
        # Format version 1 names only the class.
        if (saved := state["detector_kind"]) not in (
            own := detector.kind(),
            type(detector).__name__,
        ):
            raise FreeRiderError(f"{path} was saved with {saved}, not {own}")
        self.screen.restore(state)

    def __getattr__(self, name: str) -> Any:
        """The wrapped strategy's own attributes and methods stay within reach."""
        if name.startswith("_") or name in ("strategy", "screen"):
            raise AttributeError(name)
        if name in Options.model_fields and not hasattr(self.strategy, name):
            return getattr(self.screen.options, name)
        return getattr(self.strategy, name)

    def __setattr__(self, name: str, value: Any) -> None:
        own = name.startswith("_") or name == "strategy" or hasattr(type(self), name)
        if not own and hasattr(getattr(self, "strategy", None), name):
            setattr(self.strategy, name, value)
        elif name == "action":
            changed = Options.parse(**dict(self.screen.options) | {name: value})
            self.screen.access.set_action(changed.action)
        elif name in Options.model_fields:
            raise FreeRiderError(f"{name} cannot be changed later: give it when you make the guard")
        else:
            super().__setattr__(name, value)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.strategy!r}, action={self.screen.options.action!r})"

    @staticmethod
    def _as_model(arrays: Returned) -> object:
        """A copy, in the form that `evaluate_fn` gets."""
        raise NotImplementedError

    def _sum_up_if_last(self, server_round: int) -> None:
        if server_round == self.screen.options.last_round:
            self._sum_up()

    def _sum_up(self) -> None:
        for line in str(self.report).splitlines():
            log.info("%s", line)

    def _setting(self, name: str, default: Any = None) -> Any:
        """An attribute of the wrapped strategy, through any wrappers between."""
        strategies = strategies_within(self)
        return next((getattr(one, name) for one in strategies if hasattr(one, name)), default)

    def _aggregates_as_flower(self, phase: Phase) -> bool:
        hook = self._aggregation_hooks[phase]
        return all(is_flowers_own(strategy, hook) for strategy in strategies_within(self))

    def _refuse_outer_privacy(self) -> None:
        if (privacy := privacy_around(self)) and privacy.outside:
            raise FreeRiderError(
                'action="withhold" needs the guard outside the differential-privacy wrapper, which '
                "would mix the current model into replies to earlier ones. Wrap the guard around it"
            )

    def _aggregator(
        self,
        phase: Phase,
        aggregate: Callable[[list[Decision]], Result],
        model_in: Callable[[Result], Tensors] = lambda _: {},
    ) -> Aggregator[Result]:
        privacy = privacy_around(self) if phase == "train" else None
        if privacy:
            self.screen.recorder.note(Note.NOT_COVERED)
        if privacy and privacy.outside:
            self.screen.recorder.note(Note.WRONG_ORDER)
        is_flowers = self._aggregates_as_flower(phase)
        return Aggregator(
            phase, aggregate, model_in, is_flowers, privacy, boosting=boosting_of(self)
        )
