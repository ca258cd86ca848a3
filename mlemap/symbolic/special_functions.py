"""Scalar functions that SymPy lacks. Each has a record in `functions`."""

import sympy as sp


class Phi(sp.Function):
    """The distribution function of the standard normal distribution."""

    nargs = 1
    is_positive = True

    @classmethod
    def eval(cls, z: sp.Expr) -> sp.Expr | None:
        return {-sp.oo: sp.S.Zero, sp.S.Zero: sp.S.Half, sp.oo: sp.S.One}.get(z)

    def fdiff(self, argindex: int = 1) -> sp.Expr:
        return sp.exp(-(self.args[0] ** 2) / 2) / sp.sqrt(2 * sp.pi)

    def _eval_rewrite_as_erfc(self, z: sp.Expr, **_hints: object) -> sp.Expr:
        return sp.erfc(-z / sp.sqrt(2), evaluate=False) / 2  # SymPy's 2 − erfc(z) would cancel in the lower tail.

    def _eval_rewrite_as_tractable(self, z: sp.Expr, **hints: object) -> sp.Expr:
        """Return the form in which SymPy computes limits."""
        return self.rewrite(sp.erfc).rewrite("tractable", **hints)

    def _eval_evalf(self, precision: int) -> sp.Expr | None:
        return self.rewrite(sp.erfc)._eval_evalf(precision)


class log10(sp.Function):
    """The logarithm to base 10."""

    @classmethod
    def eval(cls, argument: sp.Expr) -> sp.Expr:
        return sp.log(argument, 10)
