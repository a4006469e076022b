"""Opening a saved model."""

from pathlib import Path

from .. import storage
from ..errors import InputError
from ..models import registry  # noqa: F401  (makes every model storable)
from ..models.fitted import Fitted
from ..publishing import edition  # noqa: F401  (a state folder holds editions too)
from ..recommend.recommender import Recommender
from .fitted_model import FittedModel, with_public_methods
from .pipeline_model import PipelineModel


def load(path: str | Path) -> FittedModel | PipelineModel:
    """A model written by `save`, or one from the `models` folder of a pipeline's `state_dir`."""
    content = storage.load(path)
    if isinstance(content, storage.Labelled) and isinstance(content.content, Recommender):
        return PipelineModel(content.content)
    if not isinstance(content, Fitted):
        raise InputError(f"{path} is a file of recmill's, but not a model. A pipeline's are in its `models` folder.")
    return with_public_methods(content)
