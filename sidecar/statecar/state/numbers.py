"""Arithmetic on JSON numbers that never rounds."""

import decimal
from decimal import Decimal

from statecar.errors import BadRequest

# Enough for the sum of any two doubles.
MAX_DIGITS = 1000
_EXACT = decimal.Context(prec=MAX_DIGITS, Emax=MAX_DIGITS, traps=[decimal.Inexact, decimal.InvalidOperation])


def exact_sum(first: Decimal | int, second: Decimal | int) -> Decimal:
    try:
        return _EXACT.add(first, second)
    except ArithmeticError:
        raise BadRequest(f"the sum is over the limit of {MAX_DIGITS} digits") from None
