"""Who is in which arm. A user's arm follows from a hash, and once it is on record it never changes."""

import hashlib
import json
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import pyarrow as pa

from ..data.any_dataset import AnyDataset
from ..data.parsing.columns import Column, positions
from ..data.parsing.ids import id_hashes
from ..errors import InputError
from ..linalg.matrices import Array, csr
from ..recommend.given_lists import GivenLists
from ..recommend.rules import Arms, Rules
from .settings import NONE, POPULAR, Experiment


def drawn_arms(experiment: Experiment, user_hashes: Array) -> Array:
    """Places in `experiment.names`."""
    salt = np.frombuffer(hashlib.sha256(experiment.name.encode()).digest(), np.uint64)[0]
    draws = pd.util.hash_array(user_hashes ^ salt) / 2.0**64
    bounds = np.cumsum(list(experiment.shares.values()))
    return np.searchsorted(bounds[:-1], draws, side="right")


@dataclass(frozen=True, eq=False)
class Enrolment:
    """Each array has an entry for every user who has been assigned; the last `new` of them only by this run."""

    experiment: Experiment
    users: Array  # -1 for one who has left the source
    arms: Array
    since: Array
    phases: Array  # places in `shares`
    shares: list[dict[str, float]]  # each set of shares that users have been assigned by
    new: int

    @classmethod
    def of(cls, experiment: Experiment, data: AnyDataset, eligible: Array, as_of: int, stored: pa.Table) -> Enrolment:
        """The `stored` rows of user_id, arm, shares and since, and then the `eligible` users who have none."""
        arms = positions(stored["arm"], pa.array(experiment.names, pa.large_string()))
        if (arms < 0).any():
            gone = stored["arm"][int(arms.argmin())].as_py()
            raise InputError(
                f"The experiment '{experiment.name}' has users in the arm '{gone}', which the config lacks. "
                "Keep it with a share of 0, or start a new experiment under another name."
            )
        users = data.users.find(stored["user_id"], "The user ids")
        new = np.setdiff1d(eligible, users)
        now = pa.repeat(pa.scalar(spelled_shares(experiment), pa.large_string()), len(new))
        phases = pa.concat_arrays([stored["shares"].combine_chunks(), now]).dictionary_encode()
        return cls(
            experiment,
            users=np.append(users, new),
            arms=np.append(arms, drawn_arms(experiment, id_hashes(data.users.ids.take(new)))),
            since=np.append(stored["since"].to_numpy(), np.full(len(new), as_of)),
            phases=phases.indices.to_numpy(),
            shares=[json.loads(text) for text in phases.dictionary.to_pylist()],
            new=len(new),
        )

    def new_rows(self, user_ids: Column) -> pa.Table:
        new = slice(len(self.users) - self.new, None)
        return pa.table(
            {"user_id": user_ids.take(self.users[new]), "arm": pa.array(self.experiment.names).take(self.arms[new])}
        )

    def applied(self, rules: Rules, data: AnyDataset, given: dict[str, GivenLists]) -> Rules:
        """The arm `none` is treated as users outside `score_users` are."""
        names = self.experiment.names
        arms = np.full(len(data.users), -1, np.int8)
        arms[self.users[self.users >= 0]] = self.arms[self.users >= 0]
        scored = rules.scored
        if NONE in names:
            scored = (arms != names.index(NONE)) & (True if scored is None else scored)
        nothing = GivenLists(csr((1, len(data.items))), is_for_everyone=True)  # so popularity fills the list
        return replace(rules, scored=scored, arms=Arms(arms, tuple(names), {POPULAR: nothing} | given))


def spelled_shares(experiment: Experiment) -> str:
    return json.dumps({name: round(share, 6) for name, share in experiment.shares.items()})
