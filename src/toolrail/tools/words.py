"""Splits text into the words that search compares. Tools and queries go through the same function."""

import re
import unicodedata

_HAN = "\u3005\u3400-\u9fff\U00020000-\U000323af"
# Scripts with no spaces between words: Thai, Lao, Burmese, Khmer, kana, Han. Hangul joins particles to its words.
_UNSPACED = f"\u0e00-\u0eff\u1000-\u109f\u1780-\u17d3\u3041-\u30fa\u30fc\uac00-\ud7af{_HAN}"
# Accents and Indic vowel signs, which are no letters to `re`.
_MARKS = "\u0300-\u036f\u0900-\u0963\u0970-\u0dff"

_TOKEN = re.compile(rf"([{_UNSPACED}]+)|(\d+|(?:[^\W\d_{_UNSPACED}]|[{_MARKS}])+)")
_IDEOGRAPH = re.compile(f"[{_HAN}]")
_JOINT = re.compile(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})|[_.]")

_FILLER_TEXT = """
    a about after all also am an and any are as at be because been being but by can could d did do does for from had
    has have he her here him his how i if in into is it its just let like ll m me my need of on or our please re s she
    should so some t than that the their them then there these they this those to us ve want was we were what when
    where which who why will with would you your
"""
_FILLER = frozenset(_FILLER_TEXT.split())


def spaced(identifier: str) -> str:
    """Put spaces between the words of `getHTTPStatus` or `orders.list_all`."""
    return _JOINT.sub(" ", identifier)


def words(text: str) -> list[str]:
    """List the words of `text` in lower case, with no punctuation.

    A script with no spaces gives each pair of neighbouring characters, and each ideograph, so it needs no dictionary.
    """
    found = []
    for run, word in _TOKEN.findall(spaced(unicodedata.normalize("NFKC", text)).casefold()):
        if word:
            found.append(word)
        else:
            found += [run[start : start + 2] for start in range(len(run) - 1)]
            found += _IDEOGRAPH.findall(run)
    return found


def keywords(text: str) -> list[str]:
    """List the words of `text` without English filler such as "please" and "the", unless it has no others."""
    found = words(text)
    return [word for word in found if word not in _FILLER] or found
