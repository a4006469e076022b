"""Which items are like which."""

import numpy as np

from .linalg.matrices import Array, csr, scale_rows, unit_rows
from .models.fitted import Fitted
from .ranking import Scores


def likeness(model: Fitted, items: Array) -> list[Scores]:
    """items x items, in tiers: by behaviour among the trained items, then by features."""
    content, counts = model.ridge_start.item_design[:, :-1], model.data.item_counts
    by_features = Scores.of(content[items], content)
    trust = np.sqrt(counts / (counts + 5)).astype(np.float32)  # a few events give a noisy direction
    if not model.IS_LATENT:
        columns = unit_rows(csr(model.data.liked.T))
        return [Scores.of(columns[items], columns, trust), by_features]
    positions = unit_rows(model.item_positions())
    trained = scale_rows(positions, model.is_trained)
    # Factors break the ties among items with the same features.
    return [Scores.of(trained[items], trained, trust), by_features.plus(Scores.of(positions[items], positions), 0.25)]
