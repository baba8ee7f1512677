"""Seeded property tests over malformed replies."""

import io
from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

from flwr_freerider.screening.codec import MalformedError, decode, encode
from tests.screening import faults
from tests.strategies.federation import APIS, MESSAGE, node, only


def seeded(examples):
    return settings(max_examples=examples, derandomize=True, database=None, deadline=None)


def spliced(start, length, insert):
    return lambda data: data[:start] + insert + data[start + length :]


SPLICES = st.builds(spliced, st.integers(0, 200), st.integers(0, 4), st.binary(max_size=4))
SHAPES = hnp.array_shapes(min_dims=0, min_side=0)
NUMBERS = st.floats() | st.integers(-(2**63), 2**64 - 1)
METRICS = NUMBERS | st.lists(st.floats(), max_size=3)
ARRAYS = hnp.arrays(hnp.scalar_dtypes(), st.just((10, 64)) | SHAPES)
FAULTS = st.one_of(
    SPLICES.map(faults.raw),
    ARRAYS.map(lambda array: faults.values(lambda _: array)),
    st.floats(width=32).map(faults.with_one),
    METRICS.map(faults.count),
    NUMBERS.map(faults.metric),
    st.sampled_from([fault for fault, _ in (faults.IN_ARRAYS | faults.HARMLESS).values()]),
)
RECORDS = faults.IN_RECORDS | faults.IN_MODEL_RECORD | faults.HARMLESS_RECORDS
RECORD_FAULTS = st.sampled_from([fault for fault, _ in RECORDS.values()])


@pytest.mark.parametrize("api", APIS, ids=repr)
@seeded(15)
@given(data=st.data())
def test_two_malformed_replies_of_five_never_harm_the_other_three(api, data):
    name = data.draw(st.sampled_from(["FedAvg", "FedAdam", "FedMedian", "Krum"]))
    kinds = FAULTS | RECORD_FAULTS if api is MESSAGE else FAULTS
    mods = [only([partition], faults.spoiling(data.draw(kinds))) for partition in (0, 1)]
    guard = api.guard(api.strategy(name), seed=0)
    outcome = api.run(guard, mods=mods, rounds=2)

    assert [array.shape for array in outcome.arrays] == [(10, 64), (10,)]
    assert all(array.dtype.kind == "f" and np.isfinite(array).all() for array in outcome.arrays)
    assert not any("previous model stays" in note for note in guard.report.notes)
    for entry in guard.report.entries():
        assert entry.status == "kept" or (entry.node_id <= node(1) and entry.reason)


@seeded(200)
@given(hnp.arrays(hnp.integer_dtypes() | hnp.floating_dtypes(), SHAPES), st.booleans())
def test_the_codec_agrees_with_numpy(array, fortran):
    stream = io.BytesIO()
    np.save(stream, array.copy(order="F" if fortran else "C"))
    np.testing.assert_array_equal(decode(stream.getvalue()), array, strict=True)
    np.testing.assert_array_equal(np.load(io.BytesIO(encode(array))), array, strict=True)


@seeded(400)
@given(SPLICES)
def test_whatever_is_decoded_numpy_reads_alike(splice):
    data = splice(encode(np.arange(12.0).reshape(3, 4)))
    with suppress(MalformedError):
        np.testing.assert_array_equal(decode(data), np.load(io.BytesIO(data)), strict=True)
