"""From the times of events to the steps of each user's history."""

import numpy as np

from .compiling import kernel

Array = np.ndarray


@kernel
def steps_back(user_starts: Array, moments: Array) -> Array:
    """For each event, how many distinct later moments its user has. Events are grouped by user."""
    ages = np.empty(len(moments), np.int32)
    for user in range(len(user_starts) - 1):
        first = user_starts[user]
        own = moments[first : user_starts[user + 1]]
        latest_first = np.argsort(own)[::-1]
        age = 0
        for place, event in enumerate(latest_first):
            age += place > 0 and own[event] != own[latest_first[place - 1]]
            ages[first + event] = age
    return ages


@kernel
def following_entries(
    baskets: tuple[Array, Array, Array], reaches: Array, days: Array, gap_days: float, items: Array, weights: Array
) -> None:
    """Fills in, for each step in turn, the entries of the `reaches[step]` steps that are numbered just before it.

    Each is divided by its distance in steps, and by 1 + its distance in days / `gap_days`.
    """
    starts, members, values = baskets
    count = 0
    for step in range(len(reaches)):
        for later in range(step - reaches[step], step):
            weight = np.float32(1 / (step - later) / (1 + (days[later] - days[step]) / gap_days))
            for entry in range(starts[later], starts[later + 1]):
                items[count] = members[entry]
                weights[count] = weight * values[entry]
                count += 1
