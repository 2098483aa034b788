"""An `on` that offers columns, by `"*"` or a selector, of which only some are to be taken."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass

from nnquery._errors import InputError, listing

EVERYTHING = "*"


@dataclass(frozen=True)
class Selection:
    """What a front end makes of such an `on`.

    Attributes:
        named: what was given beside the selectors, which is taken as it is.
        unusable: reads some columns, and gives those that are no covariates, with the reasons.
    """

    named: Sequence[object]
    offered: Sequence[str]
    unusable: Callable[[Sequence[str]], Mapping[str, str]]

    def choose(self, taken: Collection[str]) -> tuple[tuple[str, ...], dict[str, str]]:
        """The covariates, and the reason against each other column that has no other role."""
        offered = [name for name in dict.fromkeys(self.offered) if name not in taken]
        reasons = dict(self.unusable(offered)) if offered else {}
        chosen = tuple(name for name in offered if name not in reasons)
        if not chosen and not self.named:
            left = f": {listing(f'{n!r} is {why}' for n, why in reasons.items())}" * bool(reasons)
            raise InputError(
                f"`on` selects no column that can be matched on{left}. Name the covariates."
            )
        return chosen, {name: reasons[name] for name in offered if name in reasons}


def with_everything(
    on: object, schema: Iterable[str], unusable: Callable[[Sequence[str]], Mapping[str, str]]
) -> object:
    """`on` as it is, or as a selection if it lists `"*"`, which is no column's name."""
    given, names = on if isinstance(on, list | tuple) else [on], list(schema)
    named = [name for name in given if not (isinstance(name, str) and name == EVERYTHING)]
    is_plain = len(named) == len(given) or EVERYTHING in names
    return on if is_plain else Selection(named, names, unusable)
