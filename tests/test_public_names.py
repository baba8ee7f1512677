"""The API reference is made of docstrings, so each public name needs one, with an example."""

import ast
import doctest
from itertools import pairwise
from pathlib import Path

import pytest

import flwr_freerider
from flwr_freerider import events, testing
from flwr_freerider.screening import decoders

VALUES = {"Event": events, "from_changes": decoders}  # their docstrings stand after them


def test_every_public_class_and_function_has_an_example():
    for module in (flwr_freerider, testing):
        for name in set(module.__all__) - VALUES.keys():
            assert ">>> " in getattr(module, name).__doc__, name


@pytest.mark.parametrize("name", VALUES)
def test_the_examples_that_doctest_cannot_find_run_too(name):
    statements = ast.parse(Path(VALUES[name].__file__).read_text("utf-8")).body
    (text,) = (
        after.value.value
        for statement, after in pairwise(statements)
        if isinstance(statement, ast.Assign) and statement.targets[0].id == name
    )
    results = doctest.DocTestRunner().run(
        doctest.DocTestParser().get_doctest(text, {}, name, "", 0)
    )
    assert results.attempted and not results.failed
