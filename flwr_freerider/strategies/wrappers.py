"""The strategies that wrap one another, and the differential-privacy wrapper among them."""

import inspect
from collections.abc import Iterable, Iterator

from flwr_freerider.screening.privacy import Privacy

HOOKS = ("configure_train", "aggregate_train", "configure_fit", "aggregate_fit")


def chain(strategy: object) -> Iterator[object]:
    """The strategy, and each that it wraps."""
    while any(hasattr(strategy, hook) for hook in HOOKS):
        yield strategy
        strategy = getattr(strategy, "strategy", None)


def find_privacy(inner: Iterable[object], guard: object) -> Privacy | None:
    outer = (caller for caller in _callers() if caller is not guard)
    for outside, strategies in enumerate([inner, outer]):
        for strategy in strategies:
            size = getattr(strategy, "num_sampled_clients", None)
            if size and hasattr(strategy, "noise_multiplier"):
                accounts = bool(getattr(strategy, "accountant", None))
                return Privacy(strategy, size, bool(outside), accounts)
    return None


def _callers() -> Iterator[object]:
    """The strategies that are calling the guard: a wrapper outside it has no other trace."""
    frame = inspect.currentframe()
    while frame := frame and frame.f_back:
        if frame.f_code.co_name in HOOKS:
            yield frame.f_locals.get("self")
