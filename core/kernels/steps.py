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
