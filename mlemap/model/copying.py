"""Defensive copies, so that a caller cannot modify a cached model or result through its containers."""

from copy import copy

import sympy as sp

from mlemap.symbolic.symbols import GreekAliasDict


class CopiedOnRead[Value]:
    """A descriptor that returns a copy of its dict, so that instances can be shared and used as cache keys."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, instance: object, owner: type | None = None) -> GreekAliasDict[Value]:
        if instance is None:
            raise AttributeError(f"{self._name} is an attribute of instances only.")
        return GreekAliasDict(vars(instance)[self._name])

    def __set__(self, instance: object, value: GreekAliasDict[Value]) -> None:
        vars(instance)[self._name] = value


def copy_result[Result](result: Result, depth: int = 1) -> Result:
    """Return a copy of a cached `result` with its own dicts and lists, and those of its attributes to `depth` levels.

    Expressions are immutable and stay shared, which makes this much faster than `deepcopy`.
    """
    duplicate = copy(result)
    for name, value in vars(result).items():
        if isinstance(value, dict | list):
            vars(duplicate)[name] = copy(value)
        elif depth > 0 and hasattr(value, "__dict__") and not isinstance(value, sp.Basic):
            vars(duplicate)[name] = copy_result(value, depth - 1)
    return duplicate
