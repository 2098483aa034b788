"""The public names and signatures, as lines of text. To record them:

python -m tests.package.public_api
"""

import dataclasses
import importlib
import inspect
import pkgutil
from pathlib import Path

import nnquery
from nnquery._cli.flags import make_parser
from nnquery._diagnostics.plots import ReportPlots
from nnquery._duckdb.rewrite.functions import INTERVAL_FUNCTIONS
from nnquery._duckdb.rewrite.sources import TABLE_FUNCTIONS
from nnquery._duckdb.udf.macros import COMPANIONS
from nnquery._polars.functions import QueryOptions, WeightsOptions
from nnquery._polars.namespace import Namespace

RECORD = Path(__file__).with_name("public_api.txt")


def describe():
    """One line for each name. Annotations are left out: their text varies between releases."""
    found = pkgutil.iter_modules(nnquery.__path__, "nnquery.")
    modules = [nnquery, *(importlib.import_module(m.name) for m in found if "._" not in m.name)]
    lines = []
    for module in modules:
        for name in sorted(module.__all__):
            lines += _describe(f"{module.__name__}.{name}", getattr(module, name))
    lines += [*_members("df.nnw", Namespace), *_members("report.plot", ReportPlots)]
    lines += [f"query option {name}" for name in sorted(QueryOptions.__annotations__)]
    lines += [f"weights option {name}" for name in sorted(WeightsOptions.__annotations__)]
    lines += [
        f"SQL {name}" for name in sorted({*TABLE_FUNCTIONS, *INTERVAL_FUNCTIONS, *COMPANIONS})
    ]
    flags = [flag for action in make_parser()._actions for flag in action.option_strings]
    return lines + [f"command {flag}" for flag in sorted(flags)]


def _describe(name, value):
    if inspect.isclass(value) and issubclass(value, Exception):
        return [f"{name} extends {', '.join(base.__name__ for base in value.__bases__)}"]
    if inspect.isclass(value):
        return [name + _signature(value), *_members(name, value)]
    return [name + _signature(value) if inspect.isfunction(value) else name]


def _members(name, cls):
    """Those that nnquery defines, and not a base class from another library."""
    ours = [base for base in cls.__mro__ if base.__module__.startswith("nnquery")]
    names = {member for base in ours for member in vars(base)}
    if dataclasses.is_dataclass(cls):
        names |= {field.name for field in dataclasses.fields(cls)}
    # scikit-learn adds `set_fit_request` and the like to each subclass.
    public = [n for n in sorted(names) if not n.startswith("_") and not n.endswith("_request")]
    return [line for n in public for line in _describe(f"{name}.{n}", getattr(cls, n, None))]


def _signature(function):
    parameters = inspect.signature(function).parameters.values()
    bare = [each.replace(annotation=each.empty) for each in parameters if each.name != "self"]
    return str(inspect.Signature(bare))


if __name__ == "__main__":
    RECORD.write_text("".join(f"{line}\n" for line in describe()), encoding="utf-8")
