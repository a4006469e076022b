"""Logs with one planted pattern each. A row is a user, an item and a step."""

import numpy as np
import pandas as pd


def log(rows):
    events = pd.DataFrame(rows, columns=["user_id", "item_id", "step"])
    return events.assign(at=pd.Timestamp("2024-01-01") + pd.to_timedelta(events.step, "D"))


def series(users=600, items=80, length=7, seed=0):
    """Each user walks along one ring of items from a random start, so only order tells ahead from behind."""
    random = np.random.default_rng(seed)
    ring = random.permutation(items)
    starts = random.integers(items, size=users)
    return log([(user, ring[(starts[user] + step) % items], step) for user in range(users) for step in range(length)])


def noise(users=600, items=80, length=7, seed=0):
    random = np.random.default_rng(seed)
    histories = [random.choice(items, length, replace=False) for _ in range(users)]
    return log([(user, item, step) for user in range(users) for step, item in enumerate(histories[user])])


def cycles(users=500, items=60, length=19, seed=0):
    """Each user has three staples and buys them in turn."""
    random = np.random.default_rng(seed)
    staples = [random.choice(items, 3, replace=False) for _ in range(users)]
    return log([(user, staples[user][step % 3], step) for user in range(users) for step in range(length)])


def without_last(events):
    """The log before each user's last step, and the item of that step."""
    is_last = events.step == events.step.max()
    return events[~is_last], events[is_last].set_index("user_id").item_id
