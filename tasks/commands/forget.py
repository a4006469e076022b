"""`recmill forget`. It needs no Prefect."""

from dataclasses import dataclass, replace
from typing import Any

import sqlalchemy as sa

from ...core.data.event_log import Horizon
from ...core.data.parsing.columns import is_text
from ...core.errors import InputError, RecmillError
from ...core.folders import BucketError
from ...core.publishing.forgotten import Forgotten
from ...core.publishing.offer import Offer
from ...sql.dialects.id_types import IdType
from ...sql.output import experiments, exports, offers, retention
from ...sql.output.lists import among
from ...sql.output.runs import RunStore
from ..runtime.config import Config
from ..runtime.export.exporting import export_live
from ..runtime.offers import packed, unpacked
from ..runtime.state_folder import StateFolder


@dataclass(frozen=True)
class Erasure:
    rows_removed: int
    left: list[str]  # what may still hold the user, each with its remedy


def forget(config: Config, user: str, lost_folders: bool = False) -> Erasure:
    """With `lost_folders`, the other state folders and exports on record are taken to exist no more."""
    if any("\ud800" <= letter <= "\udfff" for letter in user):
        raise InputError("The user id is not valid UTF-8. Type it as the views show it.")
    store = config.run_store()
    with store.translate_errors():
        store.open(create=True)
        rows_removed = _erase_from_tables(store, user)
        left = _erase_from_state(config, store, lost_folders) + _erase_from_exports(config, store, lost_folders)
        return Erasure(rows_removed, left)


def _erase_from_tables(store: RunStore, user: str) -> int:
    """The duty is recorded in the same transaction that takes the user out of the lists."""
    schema = store.schema
    with store.publishing() as claim:
        before = store.forgotten()
        stored = offers.load(store)
        offer = unpacked(stored) if stored else None
        spellings, values = _meanings(store, user, offer)
        after = before.including(spellings)
        retention.remove_partial_writes(store, claim)
        arms = experiments.arms_table(schema) if experiments.exist(schema) else None
        with claim.writing() as connection:
            if arms is not None and values:
                connection.execute(arms.delete().where(next(among(schema, arms.c.user_id, values))))
            for digest in after.digests - before.digests:
                connection.execute(sa.insert(schema.forgotten).values(digest=digest))
            if stored and offer:
                cleaned = packed(offer.without_users(after(offer.users)))
                offers.store(schema, connection, replace(stored, content=cleaned.content))
            return sum(retention.erase_user(schema, connection, value) for value in values)


def _meanings(store: RunStore, typed: str, offer: Offer | None) -> tuple[list[str], list[Any]]:
    """How ingest may spell the id, and how the views may hold it."""
    declared = store.state().user_type
    if not declared:
        return [typed], []
    texts = [typed]
    if offer and is_text(offer.users):  # ingest takes 1001.0 for the user 1001, unless it is another user's id
        horizon = Horizon(forgotten=Forgotten().including([typed]))
        texts += offer.users.filter(horizon.is_forgotten(offer.users)).to_pylist()
    readings = [IdType.stored(declared, store.database).typed(text) for text in dict.fromkeys(texts)]
    spellings = [spelling for own, _ in readings for spelling in own]
    return spellings, [value for _, value in readings if value is not None]


def _erase_from_state(config: Config, store: RunStore, others_are_lost: bool) -> list[str]:
    try:
        folder = StateFolder.open(config.state_root, store)
        unread = folder.forget() if folder.path.exists() else []
    except (OSError, BucketError) as error:
        return [f"The state folder could not be cleaned ({error}). Fix that, and repeat."]
    left = [f"{path} cannot be read, and was left alone. Restore or remove it, and repeat." for path in unread]
    return left + _other_folders(store, folder, others_are_lost)


def _erase_from_exports(config: Config, store: RunStore, others_are_lost: bool) -> list[str]:
    left = []
    own = config.export_folder if config.export else None
    try:
        if own and own.exists() and store.live():
            export_live(config, store)
    except (OSError, RecmillError) as error:
        left.append(f"{error} Its files still hold the user. Fix that, and repeat.")
    duties = len(store.forgotten())
    for record in exports.recorded(store):
        if record.forgotten == duties or (left and own and record.location == own.location):
            continue
        if others_are_lost:
            exports.strike(store, record.export_id)
        else:
            left.append(
                f"The export in {record.location} still holds the user. Repeat where that is `export.to`, or remove "
                "its files and repeat with --lost-folders."
            )
    return left


def _other_folders(store: RunStore, own: StateFolder, are_lost: bool) -> list[str]:
    duties = len(store.forgotten().digests)
    folders = store.folders()
    behind = [row for row in folders if row.forgotten < duties and row.folder_id != own.folder_id]
    if are_lost:
        for row in behind:
            store.strike_folder(row.folder_id)
        return []
    remedy = "The next recmill command that uses it will clean it. If it no longer exists, repeat with --lost-folders."
    if not folders and store.stored():
        return [f"The models' state folder is not {own.path}, and still holds the user. {remedy}"]
    return [f"The state folder {row.location} still holds the user. {remedy}" for row in behind]
