"""The models as a library. It imports neither Prefect nor a database driver."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from .errors import InputError

if TYPE_CHECKING:
    from .api.auto import Auto, evaluate
    from .api.dataset import Dataset
    from .api.fitted_model import FittedModel
    from .api.loading import load
    from .api.models import CMF, Ease, HybridSVD, Neighbours, Offsets, Popular, PureSVD, Ranker, Sequence
    from .api.pipeline_model import PipelineModel
    from .models.workspace import Workspace

__all__ = [
    "CMF",
    "Auto",
    "Dataset",
    "Ease",
    "FittedModel",
    "HybridSVD",
    "InputError",
    "Neighbours",
    "Offsets",
    "PipelineModel",
    "Popular",
    "PureSVD",
    "Ranker",
    "Sequence",
    "Workspace",
    "evaluate",
    "load",
]
_MODELS = ("CMF", "Ease", "HybridSVD", "Neighbours", "Offsets", "Popular", "PureSVD", "Ranker", "Sequence")
_MODULES = {
    "Auto": ".api.auto",
    "Dataset": ".api.dataset",
    "FittedModel": ".api.fitted_model",
    "PipelineModel": ".api.pipeline_model",
    "Workspace": ".models.workspace",
    "evaluate": ".api.auto",
    "load": ".api.loading",
} | dict.fromkeys(_MODELS, ".api.models")


def __getattr__(name: str) -> Any:
    """Imported on first use, so that commands such as `status` load no numerical library."""
    if name not in _MODULES:
        raise AttributeError(name)
    return getattr(import_module(_MODULES[name], __name__), name)
