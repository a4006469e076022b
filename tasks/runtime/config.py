"""recmill.toml. Loading it imports no numerical library."""

import hashlib
import json
import re
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, PrivateAttr, SecretStr, field_validator, model_validator

from ...core.config_file import DEFAULT_STATE_DIR, expanded, read_config
from ...core.errors import InputError, suggestion
from ...core.experiments.settings import NONE, POPULAR, RECMILL, Experiment
from ...core.folders import Folder, folder_at
from ...core.publishing.gate.verdict import Gate
from ...core.recommend.list_settings import ListSettings, require_valid
from ...core.settings import Clock, Evaluation, Feedback, ListOptions, Settings
from ...sql.dialects.connect import open_database, secrets
from ...sql.dialects.database import Database
from ...sql.output.records import Run
from ...sql.output.runs import RunStore
from ...sql.source.settings import Described, Incumbent, Interactions, ListSection, RuleSources, Sources

if TYPE_CHECKING:
    from ...core.evaluation.candidates import Candidate


def _folder_address(address: str) -> str:
    folder_at(address)
    return address


FolderAddress = Annotated[str, AfterValidator(_folder_address)]


class Export(Settings):
    to: FolderAddress
    """A folder, or a URL such as `s3://bucket/lists`."""
    format: Literal["parquet", "jsonl"] = "parquet"
    """Parquet, or JSON Lines."""


class Output(ListOptions):
    keep: int = Field(default=3, ge=1)
    """How many published trainings to keep for `rollback`. The live one always stays."""


class Schedule(Settings):
    run: str | None = None
    """A cron expression for training, such as `0 2 * * *`."""
    refresh: str | None = None
    """A cron expression for refreshing, such as `0 * * * *`."""
    evaluate: str | None = None
    """A cron expression for comparing the models."""
    time_zone: str | None = None
    """The zone of the cron expressions. Unset: the config's `time_zone`."""
    stale_after_hours: float = Field(default=48.0, gt=0)
    """`recmill status` fails once the live run is older than this."""
    stale_training_days: float = Field(default=35.0, gt=0)
    """It also fails once the live run's training is older than this, however lately that was refreshed."""

    @field_validator("time_zone")
    @classmethod
    def _real_zone(cls, name: str | None) -> str | None:
        return Clock.parse({"time_zone": name}).time_zone


class Config(Clock):
    name: str
    """The prefix of every table written: lower-case letters, digits and single underscores, 30 at most."""
    database: SecretStr
    """The source's SQLAlchemy URL. A relative file path starts from the config's folder."""
    output_database: SecretStr | None = None
    """Where to publish. Unset: the source."""
    output_schema: str | None = None
    """An existing schema to publish in."""
    state_dir: FolderAddress = DEFAULT_STATE_DIR
    """The folder for models and reusable stages, or a URL such as `s3://bucket/recmill`."""
    cluster: str | None = None
    """The address of a Dask scheduler, such as `tcp://scheduler:8786`. Its workers then do the heavy work."""
    interactions: Interactions
    items: Described = Described()
    users: Described = Described()
    models: dict[str, dict[str, Any]] = Field(default={})
    output: Output = Output()
    lists: dict[str, ListSection] = Field(default={})
    evaluation: Evaluation = Evaluation()
    rules: RuleSources = RuleSources()
    experiment: Experiment | None = None
    export: Export | None = None
    gate: Gate = Gate()
    schedule: Schedule = Schedule()
    _path: Path = PrivateAttr(Path("recmill.toml"))

    @field_validator("name")
    @classmethod
    def _plain_name(cls, name: str) -> str:
        if not re.fullmatch(r"[a-z][a-z0-9]*(_[a-z0-9]+)*", name) or len(name) > 30:
            raise ValueError("use up to 30 lower-case letters, digits and single underscores, starting with a letter")
        return name

    @model_validator(mode="after")
    def _lists_suit_the_sources(self) -> Self:
        if self.users.variant_of:
            raise ValueError("`variant_of` is for [items], not [users]. Move or remove it")
        has_time = bool(self.interactions.time)
        for name, section in self.lists.items():
            needs = {
                "`per` names a column of [items], which has no table": section.per and not self.items.is_given,
                "`among` names a column of [users], which has no table": section.among and not self.users.is_given,
                "trending needs `time` in [interactions]": section.kind == "trending" and not has_time,
                "`days` needs `time` in [interactions]": section.kind == "popular" and section.days and not has_time,
                "new_arrivals needs `created` in [items], or `time` in [interactions]": (
                    section.kind == "new_arrivals" and not (has_time or self.items.created)
                ),
            }
            if problem := next((problem for problem, applies in needs.items() if applies), None):
                raise ValueError(f"lists.{name}: {problem}")
        require_valid(self._all_lists)
        return self

    @model_validator(mode="after")
    def _experiment_can_run(self) -> Self:
        if not (experiment := self.experiment):
            return self
        if not self.interactions.time:
            raise ValueError("[experiment] counts what users do after their assignment, so it needs a `time` column")
        if experiment.metric == "amount_per_user" and not self.interactions.amount:
            raise ValueError("experiment.metric: amount_per_user needs `amount` in [interactions]")
        built_in = (RECMILL, POPULAR, NONE)
        for arm in experiment.arms:
            if arm not in built_in and arm not in self.models:
                raise ValueError(f"experiment.arms: '{arm}' is no model. {suggestion(arm, [*built_in, *self.models])}")
            if arm in built_in and arm in self.models:
                raise ValueError(f"experiment.arms: '{arm}' is a built-in arm and a key of [models]. Rename the model")
            if any(isinstance(value, list) for value in self.models.get(arm, {}).values()):
                raise ValueError(f"experiment.arms: models.{arm} is a grid, and an arm needs one setting for each key")
        return self

    @property
    def incumbents(self) -> dict[str, Incumbent]:
        tables = {name: section for name, section in self.models.items() if section.get("kind") == "table"}
        return {name: Incumbent.parse(section, f"models.{name}") for name, section in tables.items()}

    @property
    def _trained_models(self) -> dict[str, dict[str, Any]]:
        return {name: section for name, section in self.models.items() if section.get("kind") != "table"}

    @property
    def _candidate_names(self) -> list[str]:
        """The keys of [models] that recmill chooses among. An experiment's other arms are not."""
        return [name for name in self._trained_models if not self.experiment or name not in self.experiment.arms]

    @property
    def _all_lists(self) -> dict[str, ListSection]:
        unasked = {"bought_together": ListSection(kind="bought_together")} if self.interactions.basket else {}
        return unasked | self.lists

    @property
    def named_lists(self) -> dict[str, ListSettings]:
        """Those that are on."""
        return {name: section.settings for name, section in self.sources.lists.items()}

    @classmethod
    def load(cls, path: str | Path) -> Config:
        path = Path(path).resolve()
        config = cls.parse(expanded(read_config(path)))
        config._path = path
        return config

    @property
    def path(self) -> Path:
        return self._path

    @property
    def state_root(self) -> Folder:
        """It has a folder for each `name`."""
        return folder_at(self.state_dir, self._path.parent)

    @property
    def export_folder(self) -> Folder:
        if self.export is None:
            raise InputError('There is nowhere to export to. Add an [export] section with, say, to = "lists".')
        return folder_at(self.export.to, self._path.parent)

    @property
    def schedule_zone(self) -> str:
        return self.schedule.time_zone or self.time_zone or "UTC"

    @property
    def sources(self) -> Sources:
        events = self.interactions
        if events.type and events.consumed is None and not self._candidate_names:
            events = events.but(consumed="auto")
        lists = {
            name: section.but(top_n=section.top_n or self.output.length)
            for name, section in self._all_lists.items()
            if section.top_n != 0
        }
        return Sources(events, self.users, self.items, self.rules, self.clock(self), lists)

    @property
    def uses_cursor(self) -> bool:
        """On a cluster this machine never holds the events, so it can keep none."""
        return bool(self.interactions.cursor) and not self.cluster

    @property
    def list_options(self) -> ListOptions:
        return ListOptions(**self.output.model_dump(exclude={"keep"}))

    def with_protocol(self, protocol: str | None) -> Config:
        if protocol is None:
            return self
        return self.but(evaluation=Evaluation.parse(self.evaluation.model_dump() | {"protocol": protocol}))

    def source(self) -> Database:
        return open_database(self.database.get_secret_value(), self._path.parent)

    def run_store(self) -> RunStore:
        address = self.output_database
        database = (
            open_database(address.get_secret_value(), self._path.parent, "output_database")
            if address
            else self.source()
        )
        return RunStore(database, self.name, self.output_schema, may_create=address is not None)

    def scrub(self, text: str) -> str:
        """Without the config's secrets."""
        hidden = [self.gate.webhook.get_secret_value()] if self.gate.webhook else []
        for address in filter(None, (self.database, self.output_database)):
            with suppress(InputError):  # no message quotes a URL that cannot be parsed
                hidden += secrets(open_database(address.get_secret_value(), self._path.parent).url)
        for secret in hidden:
            text = text.replace(secret, "***")
        return text

    def grids(self) -> dict[str, list[Candidate]]:
        """The settings to choose among, by their key in [models]. Empty for the automatic choice."""
        return {name: grid for name, grid in self.all_grids().items() if name in self._candidate_names}

    def arm_models(self) -> dict[str, Candidate]:
        return {name: grid[0] for name, grid in self.all_grids().items() if name not in self._candidate_names}

    def all_grids(self) -> dict[str, list[Candidate]]:
        from ...core.evaluation.candidates import Candidate
        from ...core.models.registry import expand

        plan = self.evaluation
        grids = {}
        for name, section in self._trained_models.items():
            models = expand(section, f"models.{name}", plan.trials, plan.seed)
            grids[name] = [Candidate(model.for_lists(self.list_options)) for model in models]
        return grids

    def meaning(self) -> dict[str, Any]:
        """What a trained model takes the data to mean. Sources may move and features be added without changing it."""
        meaning: dict[str, Any] = {
            "interactions": self.interactions.model_dump(
                include={*Feedback.model_fields, "user", "item", "value", "weights"}, exclude={"consumed"}
            )
        }
        if self.interactions.order:
            meaning["interactions.order"] = self.interactions.order
        if self.items.variant_of:
            meaning["items.variant_of"] = self.items.variant_of
        for role, side in (("users", self.users), ("items", self.items)):
            meaning |= {f"{role}.features.{name}": feature.model_dump() for name, feature in side.features.items()}
            meaning |= {
                f"{role}.tag_tables.{name}": tags.model_dump(include={"weight", "components"})
                for name, tags in side.named_tags().items()
            }
        return meaning

    def require_meaning(self, run: Run) -> None:
        now = [_unnumbered(key, setting) for key, setting in self.meaning().items()]
        if changed := [
            key for key, before in (run.details.meaning or {}).items() if _unnumbered(key, before) not in now
        ]:
            raise InputError(
                f"{changed[0]} has changed in the config since the live model was trained. "
                "Run `recmill run`, or restore it."
            )

    def key(self, *sections: str) -> str:
        """Changes with any setting that shapes the data, the models or the lists, or with one in `sections`."""
        shaping = {
            "time_zone",
            "time_format",
            "interactions",
            "items",
            "users",
            "models",
            "output",
            "evaluation",
            *sections,
        }
        idle = {"output": {"keep"}, "interactions": {"cursor"}}
        content = self.model_dump(mode="json", include=shaping, exclude=idle, exclude_defaults=True)
        if arms := sorted(self._trained_models.keys() - self._candidate_names):
            content["arms"] = arms
        return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()[:32]


def _unnumbered(key: str, setting: Any) -> tuple[str, Any]:
    """Tag tables that share a name are numbered in the config's order, which means nothing."""
    return re.sub(r"(\.tag_tables\..*) \d+$", r"\1", key), setting
