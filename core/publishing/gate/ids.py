"""Whether the ids are those of the last run, judged from sketches that name no one.

A sketch is a SimHash of a set: each member's hash casts a vote on every bit, and only the majorities are kept. Two
sets whose cosine is c, that is |A and B| / sqrt(|A| |B|), agree on a share 1 - arccos(c) / pi of the bits.

One of n members tips a bit with probability about 0.8 / sqrt(n). So in b bits, a member's trace is sqrt(0.64 b / n)
standard deviations of the noise. Sketches about users have at most 0.64 bits for each, which keeps that below 0.65.
"""

from math import acos, cos, pi, sqrt

import numpy as np
import pandas as pd

from ...linalg.matrices import Array
from .facts import EVENTS, Record, Sketch
from .verdict import Check, Gate

USERS = "user ids"
ITEMS = "item ids"
HISTORIES = "histories"  # each user, with one of their items

_FEWEST_USERS = 50
_FEWEST_ITEMS = 10
_WORDS = 4  # of 64 bits
_BITS_OF_BYTE = np.unpackbits(np.arange(256, dtype=np.uint8)[:, None], axis=1).astype(np.int64)
_SURE = 4  # standard deviations


def mixed(numbers: Array) -> Array:
    """A hash of each 64-bit number."""
    return pd.util.hash_array(numbers)


def sketches(users: Array, items: Array, histories: Array) -> dict[str, Sketch]:
    """From the hashes of each set's members. Too small a set gets none."""
    made = {}
    if len(items) >= _FEWEST_ITEMS:
        made[ITEMS] = _sketch(items, 8 * _WORDS)
    if len(users) >= _FEWEST_USERS:
        length = max(len(users) // 16, 4)
        made[USERS] = _sketch(users, length)
        made[HISTORIES] = _sketch(histories, length)
    return made


def _sketch(hashes: Array, length: int) -> Sketch:
    """Of at most `length` bytes. A shorter sketch is the beginning of a longer one."""
    votes = []
    for word in range(_WORDS):
        ballots = mixed(hashes + np.uint64(word)).astype("<u8").view(np.uint8).reshape(-1, 8)
        votes += [np.bincount(column, minlength=256) @ _BITS_OF_BYTE for column in ballots.T]
    majorities = np.packbits(2 * np.concatenate(votes) > len(hashes))
    return Sketch(size=len(hashes), bits=majorities[:length].tobytes().hex())


def overlap_checks(gate: Gate, now: Record, last: Record, shared_events: int) -> list[Check]:
    """New events bring new ids and old ones take theirs away, so the events in common say what to expect."""
    if not gate.min_overlap:
        return []
    checks = []
    for name, sketch in now.facts.sketches.items():
        if (before := last.facts.sketches.get(name)) is None:
            continue
        if name == HISTORIES:  # a user keeps the chosen item as often as their old and new items overlap
            expected = shared_events / (now.facts.volume + last.facts.volume - shared_events)
        else:
            expected = shared_events / sqrt(now.facts.volume * last.facts.volume)
        expected = min(expected, sqrt(min(sketch.size, before.size) / max(sketch.size, before.size)))
        checks.append(_overlap(name, sketch, before, expected, gate.min_overlap))
    return checks


def _overlap(name: str, sketch: Sketch, before: Sketch, expected: float, least: float) -> Check:
    digits = min(len(sketch.bits), len(before.bits))
    bits = 4 * digits
    differing = (int(sketch.bits[:digits], 16) ^ int(before.bits[:digits], 16)).bit_count() / bits
    overlap = max(cos(pi * differing), 0)
    usual = acos(expected) / pi
    is_sure = differing - usual > _SURE * sqrt(usual * (1 - usual) / bits)
    what = "users' histories" if name == HISTORIES else f"the {sketch.size:,} {name}"
    finding = (
        f"{what} in {EVENTS} overlap the last accepted run's by about {overlap:.0%}; "
        f"{least * expected:.0%} to 100% is normal"
    )
    return Check(name, overlap >= least * expected or not is_sure, finding)
