"""Dividing a sum of money so that the parts add up to it exactly."""

from collections.abc import Sequence
from decimal import Decimal, InvalidOperation
from fractions import Fraction

from flwr_freerider.errors import FreeRiderError

FEWEST_PLACES, MOST_PLACES = 2, 8
LARGEST_POOL = 10**18


def as_pool(given: object) -> Decimal:
    """It has two decimal places, or as many as were given.

    >>> as_pool(1000), as_pool("0.125")
    (Decimal('1000.00'), Decimal('0.125'))
    """
    try:
        pool = Decimal(str(given))
        places = max(FEWEST_PLACES, -int(pool.as_tuple().exponent))
    except (InvalidOperation, ValueError):
        raise FreeRiderError(f"the pool must be a number such as 2500.50, not {given!r}") from None
    if not 0 <= pool < LARGEST_POOL or places > MOST_PLACES:
        raise FreeRiderError(
            f"the pool must be from 0 to under 10^18, with at most {MOST_PLACES} decimal places, "
            f"not {given!r}"
        )
    return abs(pool).quantize(Decimal(1).scaleb(-places))


def divided(pool: Decimal, shares: Sequence[float]) -> list[Decimal]:
    """Each part is rounded down, and the cents that are left go to the largest remainders.

    >>> [str(part) for part in divided(as_pool(1), [1 / 3, 1 / 3, 1 / 3, 0])]
    ['0.34', '0.33', '0.33', '0.00']
    """
    exponent = int(pool.as_tuple().exponent)
    cents, total = int(pool.scaleb(-exponent)), sum(map(Fraction, shares))
    exact = [cents * Fraction(share) / total for share in shares]
    parts = list(map(int, exact))
    by_remainder = sorted(range(len(parts)), key=lambda n: parts[n] - exact[n])
    for n in by_remainder[: cents - sum(parts)]:
        parts[n] += 1
    return [Decimal(part).scaleb(exponent) for part in parts]
