import pytest

from tests.strategies.federation import APIS


@pytest.fixture(params=APIS, ids=repr)
def api(request):
    return request.param
