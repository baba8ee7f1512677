"""Reading replies: which arrays can be compared with the sent ones, and what is wrong with them."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from numbers import Real
from statistics import median_low

import numpy as np

from flwr_freerider.detection.weights import Weights
from flwr_freerider.screening.codec import MalformedError, Returned, decode
from flwr_freerider.screening.decoders import Decoder
from flwr_freerider.screening.reasons import Problem, Remark, described, quoted
from flwr_freerider.screening.sent import LARGEST_NORM, SentModel, norm_of
from flwr_freerider.screening.stages import UNWEIGHTED, Matched, Read
from flwr_freerider.state import Saved, Stateful

LARGEST_HALF, LARGEST_COUNT = 65504, 2**63
LARGEST_GROWTH = 1e5  # over the sent array's norm, and over the other replies'
LARGEST_HALF_GROWTH = 100  # half precision overflows at the square of 256


class Reader(Stateful):
    _counters: Saved[set[str]]  # arrays that have been seen to hold integers

    def __init__(self, decoder: Decoder | None) -> None:
        self._decoder, self._counters = decoder, set()

    def read(self, replies: Sequence[Matched]) -> list[Read]:
        for sent in {one.sent for one in replies}:
            self._counters |= {key for key, array in sent.arrays.items() if array.dtype.kind != "f"}
        return _reject_outsized([self._read(one) for one in replies])

    def _read(self, matched: Matched) -> tuple[Read, dict[str, float]]:
        """With the norms of its weights."""
        reply, sent, stray = matched.reply, matched.sent, matched.stray
        if reply.error:
            return Read(reply, sent, matched.is_late), {}
        arrays, weights, norms, doubt = {}, {}, {}, stray or reply.doubt
        mismatches = [reply.misplaced] if reply.misplaced else []
        mismatches += [
            Remark(Problem.ABSENT, key) for key in sent.tensors if key not in reply.tensors
        ]
        for key, data in reply.tensors.items():
            try:
                array = arrays[key] = decode(data)
            except MalformedError as error:
                if key in sent.arrays or key not in sent.tensors:
                    mismatches.append(Remark(Problem.UNREADABLE, key, str(error)))
                continue
            misfit, norm = self._misfit(key, array, sent.arrays.get(key)), norm_of(array)
            mismatches += [misfit] if misfit else []
            if array.dtype.kind == "f" and not norm < LARGEST_NORM:
                mismatches += (extreme := _extremes(key, array, sent))
                # To a user's strategy, NaN in a weight matrix may say "no value".
                if extreme and key in sent.matrices and np.isnan(array).any():
                    doubt = extreme[0]
            elif not misfit and norm < LARGEST_NORM and _is_like(array, sent.weights.get(key)):
                weights[key], norms[key] = array, norm * (key not in self._counters)
        if self._decoder and sent.weights:
            weights, failures = _decoded(self._decoder, sent, reply.tensors, arrays)
            mismatches += failures
        fault = stray if stray == Remark(Problem.SECOND_REPLY) else None
        flags = matched.is_late, matched.is_guess
        return Read(reply, sent, *flags, arrays, weights, tuple(mismatches), fault, doubt), norms

    def _misfit(self, key: str, array: np.ndarray, expected: np.ndarray | None) -> Remark | None:
        # Serialised objects, codes and sparse uploads have a length of their own.
        shape = None if array.ndim == 1 else array.shape
        if expected is None:
            return Remark(Problem.UNKNOWN, key, shape=shape)
        if array.shape != expected.shape:
            are_bytes = array.ndim == array.itemsize == expected.itemsize == 1
            shapes = f"{quoted(array.shape)}, not {expected.shape}"
            return None if are_bytes else Remark(Problem.SHAPE, key, shapes, shape)
        # Averaging turns integer buffers into floats, and clients turn them back.
        if array.dtype.kind != "f" and key not in self._counters and array.ndim:
            return Remark(Problem.TYPE, key, f"type {array.dtype}, not {expected.dtype}")
        is_wider = expected.dtype == np.float16 != array.dtype
        if is_wider and LARGEST_HALF < np.abs(array).max(initial=0) < np.inf:
            return Remark(Problem.TYPE, key, "values too large for float16")
        return None


def check_counts(replies: list[Read]) -> list[Read]:
    """A user's strategy may have no use for counts, which shows in that most replies have none."""
    usable = [one for one in replies if one.is_usable]
    faults = {one: fault for one in usable if (fault := count_fault(one.reply.count))}

    def checked(one: Read) -> Read:
        if 2 * len(faults) > len(usable) and one.reply.count in (None, 0):
            return replace(one, doubt=faults[one])
        return replace(one, fault=faults[one])

    return [checked(one) if one in faults else one for one in replies]


def count_fault(count: object) -> Remark | None:
    if count is UNWEIGHTED:
        return None
    if count is None:
        return Remark(Problem.NO_COUNT)
    if not isinstance(count, Real) or not 0 <= count <= LARGEST_COUNT:  # type: ignore[operator]
        return Remark(Problem.BAD_COUNT, detail=quoted(count))
    return Remark(Problem.BAD_COUNT, detail="zero") if float(count) < 1e-12 else None


def _is_like(array: np.ndarray, sent: np.ndarray | None) -> bool:
    return sent is not None and array.shape == sent.shape


def _extremes(key: str, array: np.ndarray, sent: SentModel) -> list[Remark]:
    """Masks and bounds hold infinities or the lowest float, so those may be the usual form."""
    was_extreme = key in sent.arrays and key not in sent.weights
    if was_extreme and (not np.isnan(array).any() or np.isnan(sent.arrays[key]).any()):
        return []
    what = "values so large that they overflow" if np.isfinite(array).all() else "NaN or infinity"
    return [Remark(Problem.NON_FINITE, key, what)]


def _reject_outsized(replies: list[tuple[Read, dict[str, float]]]) -> list[Read]:
    """Those with an array that dwarfs both the one that was sent and the other replies'."""
    by_key = defaultdict(list)
    for _, norms in replies:
        for key, norm in norms.items():
            by_key[key].append(norm)
    usual = {key: max(1.0, median_low(column)) for key, column in by_key.items()}

    def checked(one: Read, norms: dict[str, float]) -> Read:
        for key, norm in norms.items():
            sent = one.sent.weights[key]
            growth = LARGEST_HALF_GROWTH if sent.dtype == np.float16 else LARGEST_GROWTH
            if norm > growth * usual[key] and norm > growth * norm_of(sent):
                return replace(one, fault=Remark(Problem.TOO_LARGE, key, f"{norm:.3g}"))
        return one

    return [checked(*pair) for pair in replies]


def _decoded(
    decoder: Decoder, sent: SentModel, tensors: Returned, arrays: Weights
) -> tuple[Weights, list[Remark]]:
    coded = {
        k: arrays[k] if k in arrays else np.frombuffer(v, np.uint8) for k, v in tensors.items()
    }
    try:
        with np.errstate(all="ignore"):
            found = decoder(sent.arrays | sent.weights, coded)
        pairs = (
            found.items() if isinstance(found, Mapping) else zip(sent.tensors, found, strict=False)
        )
        weights = {key: np.asarray(array) for key, array in pairs if key in sent.weights}
    except Exception as error:  # the user's code, on a stranger's data
        return {}, [Remark(Problem.UNDECODED, detail=f"raised {described(error)}")]
    failures = []
    for key, array in list(weights.items()):
        fits = array.shape == sent.weights[key].shape and array.dtype.kind in "buif"
        if not (fits and norm_of(array) < LARGEST_NORM):
            failures.append(Remark(Problem.UNDECODED, key, f"gave no usable array for {key!r}"))
            del weights[key]
    return weights, failures
