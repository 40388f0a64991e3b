"""Finds the answers that a server made from part of the prompt, as Ollama does in silence."""

import regex

from redraft.correction.events import Call
from redraft.correction.faults import Fault

# No context window is smaller, so a shorter prompt was not cut.
_SMALLEST_CONTEXT_TOKENS = 500
# A count at or near a power of two suggests a full window.
CONTEXT_SIZES = {2**power + off for power in range(9, 18) for off in range(-4, 5)}
# A gateway's servers may count the same text a little differently.
_LEAST_SHARE = 0.95
_UNSPACED = r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Hangul}]"
# Each match is at least a token. A word is, and few tokens have over twelve letters.
_SURE_TOKENS = regex.compile(rf"(?V1){_UNSPACED}{{1,5}}|[[^\W_]--{_UNSPACED}]{{1,12}}")
# The best tokenizers come near this, so it counts only beside another sign.
_LIKELY_TOKENS = regex.compile(
    rf"(?V1){_UNSPACED}{{1,2}}|\p{{Thai}}{{1,5}}|\d{{1,3}}|[[^\W\d_]--{_UNSPACED}]{{1,12}}"
)


def drop_if_truncated(call: Call, document: str, read_before: int) -> Call:
    """Drop an answer if the server read too few tokens to have seen the whole document.

    `read_before` is what it read of an earlier and shorter request for this document, or 0.
    """
    seen = call.usage.input_tokens
    if call.answer is None or not seen:
        return call
    # Some servers leave what was cached out of their count.
    cached = call.usage.cached_tokens
    has_shrunk = seen < _LEAST_SHARE * read_before and not cached
    if has_shrunk or (cached < seen and _is_too_few(seen + cached, document)):
        label = f"the server read only {seen} tokens; raise its context size"
        return call._replace(answer=None, fault=Fault("too_long", label=label))
    return call


def fewest_tokens(text: str) -> int:
    """A lower bound on the text's tokens, for nearly any tokenizer."""
    return min(len(_SURE_TOKENS.findall(text)), len(text) // 6)


def _is_too_few(seen: int, document: str) -> bool:
    is_a_context_size = seen in CONTEXT_SIZES
    most = len(document) / (6 if document.isascii() and not is_a_context_size else 2)
    if not _SMALLEST_CONTEXT_TOKENS <= seen <= most:
        return False
    return len((_LIKELY_TOKENS if is_a_context_size else _SURE_TOKENS).findall(document)) > seen
