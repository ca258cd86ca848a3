"""Pickle and copy objects without evaluating the SymPy expressions in them.

SymPy restores an expression by calling its constructor, which evaluates it: `Eq(sigma, 0, evaluate=False)` comes
back as `False`, and `log(exp(w), evaluate=False)` as `w`. The pickler here stores the expression tree instead.
It applies only inside subclasses of `ExactPickling`, so SymPy's own behaviour is unchanged.
"""

import io
import pickle
from collections.abc import Callable
from types import FunctionType, NotImplementedType
from typing import Self, SupportsIndex

type Reduction = tuple[Callable[..., object], tuple[object, ...]]
type Attributes = dict[str, object]


class ExactPickling:
    """A base class whose instances keep their expressions unevaluated through `pickle` and `copy`."""

    def __reduce_ex__(self, protocol: SupportsIndex) -> Reduction:
        buffer = io.BytesIO()
        pickler = _TreePickler(buffer)
        pickler.dump(self)
        return _load_instance, (buffer.getvalue(), tuple(pickler.references))

    def __copy__(self) -> Self:
        duplicate = _allocate_instance(type(self), _get_base_arguments(self))
        _set_attributes(duplicate, _get_attributes(self))
        return duplicate


class _TreePickler(pickle.Pickler):
    """Store expression trees. Classes and functions go into `references`, for the outer pickler or `deepcopy`."""

    def __init__(self, buffer: io.BytesIO) -> None:
        from sympy import Basic, Indexed, IndexedBase, MatrixBase  # `mlemap --help` must not load SymPy.

        super().__init__(buffer, pickle.HIGHEST_PROTOCOL)
        self.references: list[object] = []
        self._expression_type = Basic
        # These constructors evaluate nothing, and compute state that is not in `args`, such as assumptions.
        self._constructed_types = (Indexed, IndexedBase, MatrixBase)

    def persistent_id(self, value: object) -> int | None:
        if not isinstance(value, type | FunctionType):
            return None
        self.references.append(value)
        return len(self.references) - 1

    # The type stubs lack the six-item reduction, whose last item sets the state.
    def reducer_override(self, value: object) -> tuple[object, ...] | NotImplementedType:  # type: ignore[override]
        if isinstance(value, self._expression_type):
            if isinstance(value, self._constructed_types) or value.is_Atom:
                return NotImplemented
            attributes = _get_attributes(value)
            del attributes["_mhash"], attributes["_assumptions"]  # Caches; a hash is valid in one process only.
            return _restore_expression, (type(value), attributes), value.__getstate__()
        if isinstance(value, ExactPickling):
            arguments = (type(value), _get_base_arguments(value))
            return _allocate_instance, arguments, _get_attributes(value), None, None, _set_attributes
        return NotImplemented


class _TreeUnpickler(pickle.Unpickler):
    def __init__(self, payload: bytes, references: tuple[object, ...]) -> None:
        super().__init__(io.BytesIO(payload))
        self._references = references

    def persistent_load(self, index: int) -> object:
        return self._references[index]


def _load_instance(payload: bytes, references: tuple[object, ...]) -> object:
    return _TreeUnpickler(payload, references).load()


def _get_base_arguments(instance: object) -> tuple[object, ...]:
    """Return an exception's `args`, which are not among its attributes."""
    return instance.args if isinstance(instance, BaseException) else ()


def _allocate_instance[Instance](cls: type[Instance], arguments: tuple[object, ...]) -> Instance:
    return cls.__new__(cls, *arguments)


def _get_attributes(instance: object) -> Attributes:
    """Return the contents of `__dict__` and of every slot."""
    state = object.__getstate__(instance)
    parts = state if isinstance(state, tuple) else (state,)
    return {name: value for part in parts if part for name, value in part.items()}


def _set_attributes(instance: object, attributes: Attributes) -> None:
    for name, value in attributes.items():
        object.__setattr__(instance, name, value)  # Frozen dataclasses reject `setattr`.


def _restore_expression(cls: type, attributes: Attributes) -> object:
    from sympy import Basic

    expression = Basic.__new__(cls)
    _set_attributes(expression, attributes)
    return expression
