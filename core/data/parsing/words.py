"""Splitting text into words. Scripts that put no spaces between words give pairs of characters instead."""

import re
import unicodedata
from itertools import pairwise

import pyarrow as pa
import pyarrow.compute as pc

from .columns import Column

_BETWEEN_WORDS = r"[^\p{L}\p{M}\p{N}]+"  # anything but letters, their marks, and digits
_HAN = "\u3005\u3400-\u4dbf\u4e00-\u9fff\uf900-\ufaff\U00020000-\U000323af"
_KANA = "\u3041-\u309f\u30a1-\u30fa\u30fc-\u30ff"
_SOUTHEAST_ASIAN = "\u0e01-\u0eff\u1000-\u109f\u1780-\u17ff"  # Thai and Lao, Myanmar, Khmer
UNSPACED = f"[{_HAN}{_KANA}{_SOUTHEAST_ASIAN}]+"
_HAN_CHARACTER = re.compile(f"[{_HAN}]")
_UNSPACED_RUN = re.compile(UNSPACED)


def words(text: Column, character_pairs: bool) -> Column:
    """A list for each text. Without `character_pairs`, a run of an unspaced script is one word."""
    if character_pairs and pc.any(pc.match_substring_regex(text, UNSPACED)).as_py():
        spaced = [value and _UNSPACED_RUN.sub(_spaced, value) for value in text.to_pylist()]
        text = pa.array(spaced, pa.large_string())
    return pc.split_pattern_regex(text, _BETWEEN_WORDS)


def _spaced(run: re.Match[str]) -> str:
    """Each pair of neighbouring characters, and each Han character too, since many are words by themselves."""
    characters = _with_their_marks(run[0])
    if len(characters) == 1:
        return f" {run[0]} "
    pairs = [first + second for first, second in pairwise(characters)]
    return " ".join(["", *pairs, *_HAN_CHARACTER.findall(run[0]), ""])


def _with_their_marks(text: str) -> list[str]:
    """The characters as a reader counts them: a vowel or tone mark belongs to the letter before it."""
    characters: list[str] = []
    for character in text:
        if characters and unicodedata.category(character).startswith("M"):
            characters[-1] += character
        else:
            characters.append(character)
    return characters
