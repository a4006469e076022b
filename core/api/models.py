"""The public models. Each has the name of its internal class, since files know a class by its name."""

from ..data.any_dataset import AnyDataset
from ..models import cmf, ease, hybrid_svd, neighbours, offsets, sequence
from ..models.base import Model
from ..models.baselines import popular
from ..models.fitted import Fitted
from ..models.ranker import ranker
from ..models.workspace import Workspace
from .fitted_model import FittedModel, with_public_methods


class _PublicModel(Model):
    def fit(self, data: AnyDataset, workspace: Workspace | None = None, previous: Fitted | None = None) -> FittedModel:
        """Train on `data`. `CMF` and `Offsets` start from the factors of `previous`."""
        return with_public_methods(super().fit(data, workspace, previous))


class Ranker(ranker.Ranker, _PublicModel):
    """Candidates from several scorers, ordered by a small network. It needs no tuning."""


class Neighbours(neighbours.Neighbours, _PublicModel):
    """Items that share users with those of a history."""


class Sequence(sequence.Sequence, _PublicModel):
    """Items that tend to come after the latest of a history."""


class PureSVD(hybrid_svd.PureSVD, _PublicModel):
    """The truncated SVD of the interactions. Features serve only newcomers."""


class HybridSVD(hybrid_svd.HybridSVD, _PublicModel):
    """An SVD in which similar items, and similar users, count as partly the same."""


class CMF(cmf.CMF, _PublicModel):
    """Factors that explain the interactions and the features at once."""


class Offsets(offsets.Offsets, _PublicModel):
    """Factors that are a linear map of the features plus a free offset."""


class Ease(ease.Ease, _PublicModel):
    """A ridge regression of each item on all the others."""


class Popular(popular.Popular, _PublicModel):
    """Items by their number of users."""
