"""Where each kind of row comes from."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal, Self

from pydantic import Field, model_validator

from ...core.recommend.list_settings import ListSettings
from ...core.settings import CatalogueColumns, Clock, EventColumns, Settings, fold, given_columns


class Source(Settings):
    table: str | None = None
    """A table or view, or `schema.table`. With DuckDB, also a .csv or .parquet file."""
    query: str | None = None
    """A SELECT, instead of `table`. It may use `:as_of`."""

    @property
    def may_be_absent(self) -> bool:
        return False

    @property
    def is_given(self) -> bool:
        return bool(self.table or self.query)

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        has_both = self.table and self.query
        is_missing = not self.is_given and not self.may_be_absent
        if has_both or is_missing:
            raise ValueError("give one of `table` and `query`")
        return self


class Interactions(EventColumns, Source):
    cursor: str | None = None
    """A column that only rises, such as a serial id or a load time. A refresh then reads only the new rows."""

    def source_columns(self) -> list[str]:
        """Those of the events, and the cursor."""
        return given_columns(*self.columns(), self.cursor)


class Tags(Source):
    id: str
    """The column of user or item ids."""
    tag: str
    """The column of tags, one to a row."""
    name: str | None = None
    """What reports and `feature_weights` call this feature. Unset: the table's name."""
    weight: float = Field(default=1.0, gt=0)
    """How much these tags count beside other features."""
    components: int | None = Field(default=None, ge=1, le=1000)
    """Reduce the tags to this many columns by SVD."""

    def columns(self) -> list[str]:
        return [self.id, self.tag]


class Links(Source):
    left: str
    """The column of one id of each pair."""
    right: str
    """The column of the other."""
    value: str | None = None
    """The column of weights. A missing weight is 1."""
    normalize: bool = True
    """Scale to D^-1/2 W D^-1/2, which makes every alpha safe."""

    def columns(self) -> list[str]:
        return [self.left, self.right, self.value] if self.value else [self.left, self.right]


class Described(CatalogueColumns, Source):
    tag_tables: tuple[Tags, ...] = ()
    """Long tables of tags."""
    similarity: Links | None = None
    """A supplied similarity. It is mirrored, and a repeated pair takes its larger weight."""

    @property
    def may_be_absent(self) -> bool:
        return not self.columns()

    def named_tags(self) -> dict[str, Tags]:
        """By the feature's name. One that is taken gets the table's number."""
        named: dict[str, Tags] = {}
        for tags in self.tag_tables:
            name = tags.name or tags.table or tags.tag
            if name in named or name in self.features:
                name = f"{name} {len(named) + 1}"
            named[name] = tags
        return named

    @model_validator(mode="after")
    def _has_id(self) -> Self:
        if self.is_given and not self.id:
            raise ValueError("`id` is required; name the column of ids")
        return self


class UserRule(Source):
    user: str = "user_id"
    """The column of user ids."""


class ItemRule(Source):
    item: str = "item_id"
    """The column of item ids."""


class Exclusions(ItemRule, UserRule):
    pass


class Boosts(ItemRule):
    boost: str = "boost"
    """The column of multipliers, above 0."""


class Variety(ItemRule):
    group: str
    """The column of brands or categories."""
    at_most: int = Field(ge=1)
    """The most items of one group in a list."""


class Segmented(Source):
    segment: str = "segment"
    """The column of segment names."""


class UserSegments(Segmented, UserRule):
    pass


class SegmentItems(ItemRule, Segmented):
    pass


class RuleSources(Settings):
    exclude: Exclusions | None = None
    """Pairs that are never published."""
    score_users: UserRule | None = None
    """Only these users get lists or stand in audiences."""
    boosts: Boosts | None = None
    """Multiplies items' positive scores."""
    variety: Variety | None = None
    """Limits how many items of one group a list holds."""
    user_segments: UserSegments | None = None
    """Each user's segment. A user in none gets only what every segment allows."""
    segment_items: SegmentItems | None = None
    """The items that each segment may get."""

    @model_validator(mode="after")
    def _segments_complete(self) -> Self:
        if bool(self.user_segments) != bool(self.segment_items):
            raise ValueError("`user_segments` and `segment_items` go together; give both or neither")
        return self

    def given(self) -> dict[str, tuple[Source, list[str]]]:
        """Each rule's source, and its columns in a fixed order."""
        return _with_columns(dict(self))


def _with_columns(rules: dict[str, object]) -> dict[str, tuple[Source, list[str]]]:
    roles = ("user", "segment", "item", "boost", "group", "position")
    sources = {name: rule for name, rule in rules.items() if isinstance(rule, Source)}
    return {
        name: (rule, [getattr(rule, role) for role in roles if hasattr(rule, role)]) for name, rule in sources.items()
    }


class Incumbent(ItemRule):
    """Another recommender's lists. They are judged like a model's, and published only as an experiment's arm."""

    kind: Literal["table"]
    user: str | None = None
    """The column of user ids. Unset: `user_id` if there is one, and otherwise everyone has the same list."""
    position: str = "position"
    """The column that orders each list, lowest first."""


class Pins(ItemRule):
    position: str = "position"
    """The column of positions, from 1."""


class _ItemGroups(ItemRule):
    group: str


class _UserGroups(UserRule):
    group: str


class ListSection(ListSettings):
    items: ItemRule | None = None
    """The only items that it may hold; for an audience, that get one."""
    pins: Pins | None = None
    """Items at fixed positions. They yield only to [rules] and to what the user has consumed."""
    boosts: Boosts | Literal[False] | None = None
    """Its own, in place of those of [rules]; `false` for none."""
    variety: Variety | Literal[False] | None = None
    """Likewise."""

    @model_validator(mode="after")
    def _sources_make_sense(self) -> Self:
        if self.kind == "audience":
            self.require_unset("pins", "boosts", "variety", why="an audience holds users")
        if self.kind == "buy_again":
            self.require_unset("pins", why="buy_again holds only what the user has had")
        return self

    @property
    def settings(self) -> ListSettings:
        """Without the sources."""
        return ListSettings(**self.model_dump(include=set(ListSettings.model_fields)))

    def given(self, users: Described, items: Described) -> dict[str, tuple[Source, list[str]]]:
        """As `RuleSources.given`. `per` and `among` are read from the catalogues."""
        rules = dict(self)
        if self.per:
            rules["per"] = _ItemGroups(table=items.table, query=items.query, item=str(items.id), group=self.per)
        if self.among:
            rules["among"] = _UserGroups(table=users.table, query=users.query, user=str(users.id), group=self.among)
        return _with_columns(rules)


@dataclass(frozen=True)
class Sources:
    interactions: Interactions
    users: Described
    items: Described
    rules: RuleSources
    clock: Clock  # for tables that set none
    lists: dict[str, ListSection] = field(default_factory=dict)  # those that are on, each with its `top_n`

    @property
    def event_clock(self) -> Clock:
        return self.interactions.clock(self.clock)

    @property
    def users_are_items(self) -> bool:
        """Whether [users] and [items] are one table and key."""
        return self.users.is_given and _rows_and_key(self.users) == _rows_and_key(self.items)

    def wanted(self) -> Iterator[tuple[str, Source, list[str]]]:
        """Each source's name in the config, and the columns that it must have."""
        yield "[interactions]", self.interactions, self.interactions.source_columns()
        for section, side in (("users", self.users), ("items", self.items)):
            if side.is_given:
                yield f"[{section}]", side, side.columns()
            for tags in side.tag_tables:
                yield f"{section}.tag_tables", tags, tags.columns()
            if side.similarity:
                yield f"{section}.similarity", side.similarity, side.similarity.columns()
        for name, (rule, columns) in self.rules.given().items():
            yield f"rules.{name}", rule, columns
        yield from self.of_lists()

    def of_lists(self) -> Iterator[tuple[str, Source, list[str]]]:
        for name, section in self.lists.items():
            for key, (source, columns) in section.given(self.users, self.items).items():
                yield f"lists.{name}.{key}", source, columns


def _rows_and_key(side: Described) -> list[str]:
    return [fold(text or "") for text in (side.table, side.query, side.id)]
