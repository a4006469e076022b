"""Keeping the model that `load` opens in step with the live lists. Call these with the publish lock held."""

from ...core.folders import Folder
from ...core.publishing.live_pointer import LivePointer
from ...sql.output import offers
from ...sql.output.records import KeptRun
from ...sql.output.runs import RunStore
from .state_names import edition_key, output_key, possible_folders

_NOT_FOLLOWED = "`load` opens the earlier model only after the next refresh, since its files are not in `state_dir`."


def point_at_live(folder: Folder, store: RunStore) -> None:
    scored = _last_scored(store)
    _point_at(folder, store, scored, edition_key(scored))


def follow_rollback(root: Folder, store: RunStore, exact: bool) -> list[str]:
    """Returns notes. Only if something has been withdrawn does it import a numerical library."""
    scored = _last_scored(store)
    key = edition_key(scored)
    for folder in possible_folders(root, store):
        pointer = LivePointer.read(folder)
        if pointer and pointer.output == output_key(store):
            if not exact and offers.stored_fingerprint(store) != scored.details.offer:
                key = _less_what_was_withdrawn(folder, store, key)
            if folder.has(f"storefronts/{key}.npz"):
                _point_at(folder, store, scored, key)
                return []
    return [_NOT_FOLLOWED]


def _last_scored(store: RunStore) -> KeptRun:
    return store.last_scored(store.require_live().generation)


def _point_at(folder: Folder, store: RunStore, scored: KeptRun, storefront: str) -> None:
    LivePointer(output=output_key(store), model=scored.model_key, storefront=storefront).write(folder)


def _less_what_was_withdrawn(folder: Folder, store: RunStore, key: str) -> str:
    """The key of such a copy of the storefront."""
    from .offers import unpacked
    from .state_folder import StateFolder

    state = StateFolder(folder, store)
    storefront, offer = state.load("storefronts", key), offers.load(store)
    if storefront is None or offer is None:
        return key
    state.save("storefronts", f"{key}-restored", storefront.offering(unpacked(offer).items_for_anyone))
    return f"{key}-restored"
