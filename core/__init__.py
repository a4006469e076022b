"""The models as a library. It imports neither Prefect nor a database driver."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from .errors import InputError

if TYPE_CHECKING:
    from .api.loading import load
    from .data.dataset import Dataset
    from .models.baselines.popular import Popular
    from .models.cmf import CMF
    from .models.ease import Ease
    from .models.hybrid_svd import HybridSVD, PureSVD
    from .models.offsets import Offsets
    from .models.workspace import Workspace

__all__ = ["CMF", "Dataset", "Ease", "HybridSVD", "InputError", "Offsets", "Popular", "PureSVD", "Workspace", "load"]
_HOMES = {"Dataset": ".data.dataset", "Workspace": ".models.workspace", "load": ".api.loading"}


def __getattr__(name: str) -> Any:
    """Imported on first use, so that commands such as `status` load no numerical library."""
    if name not in __all__:
        raise AttributeError(name)
    return getattr(import_module(_HOMES.get(name, ".models.registry"), __name__), name)
