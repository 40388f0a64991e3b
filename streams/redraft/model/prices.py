"""What a model's calls cost: the user's own price, or else that of the genai-prices table."""

import contextlib
import functools
import itertools
import math
import re
from collections.abc import Callable, Mapping
from datetime import UTC, datetime
from decimal import Decimal
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from redraft import host
from redraft.correction.events import Terms
from redraft.correction.job import Usage
from redraft.settings import Settings

# Some prices change with the hour, and a call may be billed as of its end.
_LONGEST_CALL_SECONDS = 1800
_TERMS = ("service_tier", "speed", "inference_geo")
# What OpenAI and Anthropic both ask for a write to the cache.
_WRITE_FACTOR = Decimal("1.25")
# OpenAI's and Vertex AI's endpoints for one region. The table has their global prices.
_REGIONAL = re.compile(r"[a-z]+\.api\.openai\.com|[a-z0-9-]+-aiplatform\.googleapis\.com")
_REGIONAL_FACTOR = Decimal("1.1")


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
    """A model's rates. Its methods return billionths of a dollar."""

    def __init__(self, rates: Callable[[int, float, Terms], _Rates]) -> None:
        self._rates = rates

    def of(self, usage: Usage, terms: Terms = ()) -> int:
        rates = self._rates(usage.input_tokens, host.now(), terms)
        plain = usage.input_tokens - usage.cached_tokens - usage.cache_write_tokens
        return _nanodollars(
            plain * rates.input
            + usage.cached_tokens * rates.cached
            + usage.cache_write_tokens * rates.cache_write
            + (usage.output_tokens - usage.reasoning_tokens) * rates.output
            + usage.reasoning_tokens * rates.reasoning
            + rates.request
        )

    def at_most(self, input_tokens: int, output_tokens: int, terms: Terms = ()) -> int:
        """At the dearest rates that could apply: a cache write, a long context, a peak hour.

        The provider's account sets any term that the request leaves open. Flex may be served at the
        usual tier.
        """
        now, asked = host.now(), dict(terms)
        tier = asked.get("service_tier", "auto")
        others = {"auto": ("default", "priority"), "flex": ("flex", "default")}.get(tier, (tier,))
        possible = ({"inference_geo": "us", **asked, "service_tier": each} for each in others)
        return max(
            _nanodollars(
                input_tokens * rates.dearest_input
                + output_tokens * max(rates.output, rates.reasoning)
                + rates.request
            )
            for each, later in itertools.product(possible, (0, _LONGEST_CALL_SECONDS))
            for rates in [self._rates(input_tokens, now + later, tuple(each.items()))]
        )


def terms_in(fields: Mapping[str, Any]) -> Terms:
    """The pricing terms in a request's options, or in a reply."""
    return tuple((name, value) for name in _TERMS if isinstance(value := fields.get(name), str))


def price_of(settings: Settings, base_url: str, model: str) -> Price | None:
    """None if neither the user nor the table has one. The user's price holds on any terms."""
    if own := settings.prices.get(model):
        cached = own.input if own.cached_input is None else own.cached_input
        write = own.input * _WRITE_FACTOR if own.cache_write is None else own.cache_write
        dearest = max(own.input, cached, write)
        rates = _Rates(own.input, cached, write, dearest, own.output, own.output)
        return Price(lambda *_: rates)
    if not (listed := _listed(base_url, model)):
        return None
    is_regional = bool(_REGIONAL.fullmatch(urlsplit(base_url).hostname or ""))

    def rates_for(input_tokens: int, at: float, terms: Terms) -> _Rates:
        rates = _rates_in(listed, input_tokens, at, terms)
        in_the_us = ("inference_geo", "us") in terms and listed.id.startswith("claude")
        if is_regional or in_the_us:
            return _Rates(*(each * _REGIONAL_FACTOR for each in rates))
        return rates

    return Price(rates_for)


def may_be_regional(base_url: str) -> bool:
    """Whether the table's price may be too low. Azure's address does not tell."""
    name = urlsplit(base_url).hostname or ""
    return bool(_REGIONAL.fullmatch(name)) or name.endswith((".azure.com", ".azure-api.net"))


def charges_for_cache_writes(settings: Settings, base_url: str, model: str) -> bool:
    if (own := settings.prices.get(model)) and own.cache_write is not None:
        return own.cache_write > own.input
    rates = (listed := _listed(base_url, model)) and _rates_in(listed, 0, host.now(), ())
    return bool(rates and rates.cache_write > rates.input)


@functools.lru_cache(maxsize=256)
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


def _rates_in(listed: Any, input_tokens: int, at: float, terms: Terms) -> _Rates:
    prices = vars(listed.get_prices(datetime.fromtimestamp(at, UTC), dict(terms)))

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
