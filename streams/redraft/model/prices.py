"""What a model's calls cost: the user's own price, or else that of the genai-prices table."""

import contextlib
import itertools
import math
from collections.abc import Callable
from datetime import UTC, datetime
from decimal import Decimal
from typing import Any, NamedTuple

from redraft import host
from redraft.correction.job import Usage
from redraft.settings import Settings

# Some prices change with the hour, and a call may be billed as of its end.
_LONGEST_CALL_SECONDS = 1800


class _Rates(NamedTuple):
    """Dollars for a million tokens, and for a million requests."""

    input: Decimal
    cached: Decimal
    cache_write: Decimal
    dearest_input: Decimal
    output: Decimal
    reasoning: Decimal
    request: Decimal = Decimal(0)


class Price:
    """Its answers are in billionths of a dollar. `tier` is the request's `service_tier`."""

    def __init__(self, rates: Callable[[int, float, object], _Rates]) -> None:
        self._rates = rates

    def of(self, usage: Usage, tier: object = None) -> int:
        rates = self._rates(usage.input_tokens, host.now(), tier)
        plain = usage.input_tokens - usage.cached_tokens - usage.cache_write_tokens
        return _nanodollars(
            plain * rates.input
            + usage.cached_tokens * rates.cached
            + usage.cache_write_tokens * rates.cache_write
            + (usage.output_tokens - usage.reasoning_tokens) * rates.output
            + usage.reasoning_tokens * rates.reasoning
            + rates.request
        )

    def at_most(self, input_tokens: int, output_tokens: int, tier: object = None) -> int:
        """At the dearest rates that could apply: a cache write, a long context, a peak hour."""
        now = host.now()
        return max(
            _nanodollars(
                input_tokens * rates.dearest_input
                + output_tokens * max(rates.output, rates.reasoning)
                + rates.request
            )
            for rates in (
                self._rates(input_tokens, now + s, tier) for s in (0, _LONGEST_CALL_SECONDS)
            )
        )


def price_of(settings: Settings, base_url: str, model: str) -> Price | None:
    """None if neither the user nor the table knows it."""
    if own := settings.prices.get(model):
        cached = own.input if own.cached_input is None else own.cached_input
        write = own.input if own.cache_write is None else own.cache_write
        rates = _Rates(own.input, cached, write, max(own.input, cached, write), *[own.output] * 2)
        return Price(lambda *_: rates)
    listed = _listed(base_url, model)
    return listed and Price(lambda *arguments: _rates_in(listed, *arguments))


def _listed(base_url: str, model: str) -> Any:
    import genai_prices  # It takes a tenth of a second.

    # A gateway's address says nothing, and then the name must show whose model it is.
    for url, name in itertools.product((base_url, None), (model, model.rpartition("/")[2])):
        with contextlib.suppress(LookupError):
            found = genai_prices.calc_price(genai_prices.Usage(), name, provider_api_url=url)
            # An entry with no price for tokens would make every cap in dollars void.
            if found.model_price.input_mtok is not None or name.endswith(":free"):
                return found.model
    return None


def _rates_in(listed: Any, input_tokens: int, at: float, tier: object) -> _Rates:
    context = {"service_tier": tier} if isinstance(tier, str) else None
    prices = vars(listed.get_prices(datetime.fromtimestamp(at, UTC), context))

    def rate(name: str, otherwise: Decimal = Decimal(0)) -> Decimal:
        price = prices.get(name)
        if price is None or isinstance(price, Decimal):
            return otherwise if price is None else price
        # A long prompt moves the whole call to a dearer tier.
        reached = [each.price for each in price.tiers if input_tokens > each.start]
        return Decimal(reached[-1] if reached else price.base)

    plain, output = rate("input_mtok"), rate("output_mtok")
    cached, write = rate("cache_read_mtok", plain), rate("cache_write_mtok", plain)
    dearest = max(plain, cached, write, rate("cache_write_1h_mtok"))
    reasoning, request = rate("output_reasoning_mtok", output), rate("requests_kcount") * 1000
    return _Rates(plain, cached, write, dearest, output, reasoning, request)


def _nanodollars(microdollars: Decimal) -> int:
    return math.ceil(microdollars * 1000)
