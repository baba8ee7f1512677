"""The one serialiser: a class annotates what it must remember, and that is saved and restored.

>>> class Counter(Stateful):
...     _seen: Saved[dict[int, float]]
>>> counter = Counter()
>>> counter.restore({"seen": [[7, 0.5]]})
>>> counter.state()
{'seen': [(7, 0.5)]}
"""

from copy import deepcopy
from functools import cache
from typing import Annotated, Any, NamedTuple, TypeVar, get_origin, get_type_hints

from pydantic import ConfigDict, TypeAdapter

from flwr_freerider.storage import State

T = TypeVar("T")
Saved = Annotated[T, "saved"]  # plain data: numbers, text, arrays, containers and dataclasses
Nested = Annotated[T, "nested"]  # an object that saves itself, a dict of those, or None


class Stateful:
    """`state` gives what `write_state` can store, at any later time.

    It shares the arrays, so replace a saved array, and never change it in place.
    """

    def state(self) -> State:
        return {field.key: field.dump(getattr(self, field.name)) for field in _fields(self)}

    def restore(self, state: State) -> None:
        """What the state does not hold stays as it is."""
        for field in _fields(self):
            if field.key in state:
                setattr(self, field.name, field.load(state[field.key], self))


class _Field(NamedTuple):
    name: str
    adapter: TypeAdapter[Any] | None  # for a list of one value; a nested object has none
    is_dict: bool

    @property
    def key(self) -> str:
        return self.name.lstrip("_")

    def dump(self, value: Any) -> Any:
        if self.adapter:
            (plain,) = self.adapter.dump_python([value], warnings=False)
            return list(plain.items()) if self.is_dict else plain  # JSON has only text keys
        if self.is_dict:
            return {key: _snapshot(part) for key, part in value.items()}
        return None if value is None else _snapshot(value)

    def load(self, saved: Any, owner: Stateful) -> Any:
        if self.adapter:
            return self.adapter.validate_python([dict(saved) if self.is_dict else saved])[0]
        value = getattr(owner, self.name)
        if self.is_dict:
            for key in value.keys() & saved.keys():
                value[key].restore(saved[key])
        elif value is not None and saved is not None:
            value.restore(saved)
        return value


def _snapshot(part: Stateful) -> State:
    """A `state` method of its own, as a user's detector has, may give what it later changes."""
    return part.state() if type(part).state is Stateful.state else deepcopy(part.state())


def _fields(owner: object) -> list[_Field]:
    kind: type = type(owner)
    return _annotated_in(kind)


@cache
def _annotated_in(owner: type) -> list[_Field]:
    fields, config = [], ConfigDict(arbitrary_types_allowed=True)
    for name, hint in get_type_hints(owner, include_extras=True).items():
        if get_origin(hint) is Annotated:
            kind, (label,) = hint.__origin__, hint.__metadata__
            adapter = TypeAdapter(list[kind], config=config) if label == "saved" else None  # type: ignore[valid-type]
            fields.append(_Field(name, adapter, get_origin(kind) is dict))
    return fields
