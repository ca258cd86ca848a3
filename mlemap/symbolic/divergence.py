"""The error that a series or an integral raises when it has no value."""


class DivergenceError(ArithmeticError):
    """A series or an integral is not absolutely convergent. If `is_certain`, it does not converge at all."""

    def __init__(self, kind: str, is_certain: bool) -> None:
        super().__init__(f"the {kind} does not converge absolutely")
        self.is_certain = is_certain
