import pytest
import torch
from torch import nn

from flwr_freerider.config import RunConfig
from flwr_freerider.errors import FreeRiderError
from flwr_freerider.server.federation import Federation
from flwr_freerider.simulation.built_in import BuiltInClients, BuiltInNodes
from flwr_freerider.task.models import Architecture, output_layer
from tests.federations import federate, named_exactly


def own(input_shape, num_classes):
    hidden = [nn.Linear(input_shape[1] * input_shape[2], 48), nn.BatchNorm1d(48), nn.Tanh()]
    return nn.Sequential(nn.Flatten(), *hidden, nn.Dropout(0.2), nn.Linear(48, num_classes))


def too_few_outputs():
    return nn.Sequential(nn.Flatten(), nn.Linear(64, 3))


@pytest.mark.parametrize(("name", "width"), [("mlp", 64), ("cnn", 50), ("moon-cnn", 512)])
def test_the_output_layers_are_the_papers(name, width):
    _, layer = output_layer(Architecture(name, (1, 28, 28), 10).build())
    assert layer.weight.shape == (10, width)


@pytest.mark.parametrize("options", [{"algorithm": "moon"}, {"optimizer": "momentum"}])
def test_a_users_own_model_trains_and_is_guarded(options):
    federation = federate(model=f"{__name__}:own", attack="delta", **options)
    assert named_exactly(federation)
    assert federation.history[-1]["accuracy"] > 0.5


def test_a_server_without_a_gpu_tests_the_model_of_clients_that_have_one(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    config = RunConfig(clients=2, free_riders=0)
    federation = Federation(config.replace(device="cuda"))
    federation.play_round(BuiltInNodes(BuiltInClients(config)))
    assert federation.history[-1]["accuracy"] > 0.5


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("resnet", "unknown model"),
        ("nowhere:net", "No module named 'nowhere'"),
        ("builtins:object", "not a torch Module"),
        (f"{__name__}:too_few_outputs", "the data has 10 classes"),
    ],
)
def test_a_bad_model_is_refused_with_its_cause(name, message):
    with pytest.raises(FreeRiderError, match=message):
        Architecture(name, (1, 8, 8), 10).initial_weights(0)
