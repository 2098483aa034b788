"""A whole query, in a form that the reference and both engines can answer."""

from dataclasses import dataclass, field, replace

from tests.reference.expressions import Column


@dataclass(frozen=True)
class Question:
    source: str
    column: str | list[str] | None
    options: dict
    filters: tuple = ()
    keys: dict = field(default_factory=dict)
    outputs: dict = field(default_factory=dict)
    intervals: dict | None = None

    def where(self, *conditions):
        return replace(self, filters=self.filters + conditions)

    def by(self, *names, **keys):
        return replace(self, keys={name: Column(name) for name in names} | keys)

    def select(self, **outputs):
        return replace(self, outputs=outputs)

    def using(self, **options):
        return replace(self, options=self.options | options)

    def with_intervals(self, **settings):
        return replace(self, intervals=settings)


def missing(column, **options):
    return Question("missing", column, options)


def all_rows(column, **options):
    return Question("all_rows", column, options)


def onto(column=None, **options):
    """A question whose table is a pair: the donors, then the recipients.

    With a column, it is put to a match that was fitted for that column on the first table.
    """
    return Question("onto", column, options)
