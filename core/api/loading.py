"""Opening a saved model."""

from pathlib import Path

from .. import storage
from ..config_file import DEFAULT_STATE_DIR, expanded, read_config
from ..errors import InputError
from ..folders import Disk, Folder, folder_at
from ..models import registry  # noqa: F401  (makes every model storable)
from ..models.fitted import Fitted
from ..publishing import edition  # noqa: F401  (a state folder holds editions too)
from ..publishing.live_pointer import LivePointer
from ..recommend.recommender import Recommender
from .fitted_model import FittedModel, with_public_methods
from .pipeline_model import PipelineModel


def load(path: str | Path) -> FittedModel | PipelineModel:
    """A model written by `save`, or a pipeline's live model, from its recmill.toml or its `state_dir`."""
    if str(path).endswith(".toml"):
        config = read_config(Path(path))
        root = folder_at(expanded(config.get("state_dir", DEFAULT_STATE_DIR), "state_dir"), Path(path).resolve().parent)
        return _live_model(_only_pipeline(root, expanded(config.get("name"), "name")))
    folder = folder_at(path)
    if folder.exists():
        return _live_model(folder if LivePointer.read(folder) else _only_pipeline(folder))
    if not isinstance(folder, Disk):
        raise InputError(f"There is no state folder at {folder}. Check the URL, or run `recmill run`.")
    return _saved_model(folder.path)


def _saved_model(path: Path) -> FittedModel | PipelineModel:
    content = storage.load(path)
    if isinstance(content, storage.Labelled) and isinstance(content.content, Recommender):
        return PipelineModel(content.content)
    if not isinstance(content, Fitted):
        raise InputError(f"{path} is a file of recmill's, but not a model. For a pipeline's, name its `state_dir`.")
    return with_public_methods(content)


def _only_pipeline(root: Folder, name: str | None = None) -> Folder:
    """A second output with the same name has a folder whose name goes on after a hyphen."""
    names = [each for each in root.subfolders() if name in (None, each.partition("-")[0])]
    folders = [root / each for each in sorted(names) if LivePointer.read(root / each)]
    if not folders:
        raise InputError(f"No live model is in {root}. `recmill run` and `recmill refresh` each leave one.")
    if len(folders) > 1:
        raise InputError(f"Several pipelines keep their state in {root}. Load one of: {', '.join(map(str, folders))}.")
    return folders[0]


def _live_model(folder: Folder) -> PipelineModel:
    tried = None
    # Retention may remove the files just after the pointer has moved on.
    while (pointer := LivePointer.read(folder)) and pointer != tried:
        storefront = storage.load_labelled(folder, "storefronts", pointer.storefront)
        model = storage.load_labelled(folder, "models", pointer.model)
        if model and storefront:
            return PipelineModel.live(model, storefront)
        tried = pointer
    raise InputError(f"The live model in {folder} is missing or damaged. `recmill run` rebuilds it.")
