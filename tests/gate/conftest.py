from tests.strategies.conftest import api, audible_log  # noqa: F401
