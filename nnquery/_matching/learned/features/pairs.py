"""What the features that compare two columns have in common."""

from dataclasses import dataclass
from typing import ClassVar


@dataclass(frozen=True)
class Pair:
    """Two columns, with the `sign` that stands between them in its name."""

    sign: ClassVar[str]

    first: str
    second: str

    @property
    def name(self) -> str:
        """Its name as a covariate."""
        return f"{self.first} {self.sign} {self.second}"

    @property
    def columns(self) -> tuple[str, ...]:
        """Those that it is computed from."""
        return self.first, self.second
