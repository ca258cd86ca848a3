"""Private mpmath contexts. The precision of `mpmath.mp` belongs to the caller, and is shared by every thread."""

import threading

import mpmath


class _ThreadContexts(threading.local):
    def __init__(self) -> None:
        self.by_digits: dict[int, mpmath.MPContext] = {}


_contexts = _ThreadContexts()


def get_mpmath_context(digits: int) -> mpmath.MPContext:
    """Return the current thread's context with a working precision of `digits` decimal digits."""
    if digits not in _contexts.by_digits:
        context = mpmath.MPContext()
        context.dps = digits
        _contexts.by_digits[digits] = context
    return _contexts.by_digits[digits]
