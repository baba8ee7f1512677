"""Reading a reply: which arrays can be compared with the sent ones, and how the rest differ."""

from collections.abc import Mapping

import numpy as np

from flwr_freerider.detection.weights import Weights
from flwr_freerider.screening.codec import MalformedError, decode
from flwr_freerider.screening.decoders import Decoder
from flwr_freerider.screening.reply import Oddity, Reply, quoted
from flwr_freerider.screening.sent import LARGEST_NORM, length
from flwr_freerider.screening.validation import check_growth

LARGEST_HALF = 65504


class Reader:
    def __init__(self, decoder: Decoder | None, *, stock: bool) -> None:
        self._decoder, self._stock = decoder, stock
        self.counters: set[str] = set()  # arrays that have been seen to hold integers

    def read(self, replies: list[Reply]) -> None:
        """Fill in each reply's arrays, weights and oddities, and reject the plainly broken."""
        for sent in {reply.sent for reply in replies}:
            self.counters |= {key for key, array in sent.arrays.items() if array.dtype.kind != "f"}
        check_growth({reply: self._read(reply) for reply in replies})

    def _read(self, reply: Reply) -> dict[str, float]:
        """Returns the norms of its weights."""
        sent, norms = reply.sent, {}
        for key in sent.keys:
            if key not in reply.tensors:
                reply.oddities[Oddity(key, "absent")] = f"it lacks the array {key!r}"
        for key, data in reply.tensors.items():
            try:
                array = reply.arrays[key] = decode(data)
            except MalformedError as error:
                if key in sent.arrays or key not in sent.keys:
                    reply.oddities[Oddity(key, "unreadable")] = f"its array {quoted(key)} {error}"
                continue
            fits, norm = self._fits(reply, key, array), length(array)
            if array.dtype.kind == "f" and not norm < LARGEST_NORM:
                self._note_extremes(reply, key, array)
            elif fits and key in sent.weights and norm < LARGEST_NORM:
                reply.weights[key], norms[key] = array, norm
        if self._decoder:
            reply.weights = _decoded(reply, self._decoder)
        return {key: norm for key, norm in norms.items() if key not in self.counters}

    def _fits(self, reply: Reply, key: str, array: np.ndarray) -> bool:
        expected = reply.sent.arrays.get(key)
        if expected is None or array.shape != expected.shape:
            # Serialised objects, codes and sparse uploads have a length of their own.
            is_code = array.ndim == 1 and (array.itemsize == 1 or not self._stock)
            if not (is_code and expected is not None and expected.itemsize == array.itemsize == 1):
                reply.oddities[Oddity(key, "shape", None if is_code else array.shape)] = (
                    f"it has the unknown array {quoted(key)}"
                    if expected is None
                    else f"its array {key!r} has shape {quoted(array.shape)}, not {expected.shape}"
                )
            return False
        # Averaging turns integer buffers into floats, and clients turn them back.
        if array.dtype.kind != "f" and key not in self.counters and array.ndim:
            problem = f"has type {array.dtype}, not {expected.dtype}"
        elif expected.dtype == np.float16 != array.dtype and _overflows_half(array):
            problem = "has values too large for float16"
        else:
            return True
        reply.oddities[Oddity(key, "type")] = f"its array {key!r} {problem}"
        return False

    def _note_extremes(self, reply: Reply, key: str, array: np.ndarray) -> None:
        """Masks and bounds hold infinities or the lowest float, so those may be the usual form."""
        sent, has_nan = reply.sent, np.isnan(array).any()
        was_extreme = key in sent.arrays and key not in sent.weights
        if was_extreme and (not has_nan or np.isnan(sent.arrays[key]).any()):
            return
        overflows = np.isfinite(array).all()
        problem = "values so large that they overflow" if overflows else "NaN or infinity"
        reason = reply.oddities[Oddity(key, "non-finite")] = (
            f"its array {quoted(key)} holds {problem}"
        )
        # To a user's strategy, NaN in a weight matrix may say "no value".
        if has_nan and key in sent.matrices:
            reply.doubt = reason
            if self._stock:
                reply.refuse(reason)


def _overflows_half(array: np.ndarray) -> bool:
    return bool(LARGEST_HALF < np.abs(array).max(initial=0) < np.inf)


def _decoded(reply: Reply, decoder: Decoder) -> Weights:
    sent = reply.sent
    arrays = {
        key: reply.arrays[key] if key in reply.arrays else np.frombuffer(data, np.uint8)
        for key, data in reply.tensors.items()
    }
    try:
        with np.errstate(all="ignore"):
            found = decoder(sent.arrays | sent.weights, arrays)
        pairs = found.items() if isinstance(found, Mapping) else zip(sent.keys, found, strict=False)
        weights = {key: np.asarray(array) for key, array in pairs if key in sent.weights}
    except Exception as error:  # the user's code, on a stranger's data
        reason = f"decode raised {type(error).__name__}: {quoted(str(error))}"
        reply.oddities[Oddity("", "undecoded")] = reason
        return {}
    for key, array in list(weights.items()):
        fits = array.shape == sent.weights[key].shape and array.dtype.kind in "buif"
        if not (fits and length(array) < LARGEST_NORM):
            reply.oddities[Oddity(key, "undecoded")] = f"decode gave no usable array for {key!r}"
            del weights[key]
    return weights
