"""Turns settings into a command's flags, so that each is declared and explained once."""

import errno
import functools
import inspect
import os
import re
from collections.abc import Callable, Iterable
from dataclasses import MISSING, Field, fields
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Optional, get_origin

import typer

from ketflow.errors import InputError
from ketflow_services.classifier.names import matches
from ketflow_services.files.read_options import ReadOptions
from ketflow_services.settings import GROUPS, Settings

if TYPE_CHECKING:
    from ketflow.learning.classifier import HybridQuantumClassifier

Command = Callable[..., None]

InputFile = Annotated[
    Path,
    typer.Argument(
        help="CSV, JSON Lines, Parquet, Avro, ARFF, LIBSVM or .xlsx; - for standard input."
    ),
]

_CONFIG = Annotated[
    Path | None,
    typer.Option(help="A TOML file of settings. KETFLOW_* variables and flags override it."),
]


def with_settings(*wanted: str, without: str = "") -> Callable[[Command], Command]:
    """Give a command the flags of these groups or single settings, and `--config`.

    The command receives them all as its `settings` parameter. `without` names one that it lacks.
    """
    if unknown := set(wanted) - GROUPS.keys() - {each.name for each in fields(Settings)}:
        raise ValueError(f"no such setting or group: {sorted(unknown)}")
    flags = {
        each: group
        for group, members in GROUPS.items()
        for each in members
        if {each.name, group} & set(wanted) and each.name != without and not _is_password(each)
    }

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def with_loaded_settings(*, config: Path | None = None, **arguments: Any) -> None:
            from ketflow_services.cli.config import load_settings

            typed = {each.name: arguments.pop(each.name, None) for each in flags}
            typed = {name: value for name, value in typed.items() if value is not None}
            settings = load_settings(typed, os.environ, config)
            try:
                command(**arguments, settings=settings)
            except InputError as error:
                raise _naming_origin(error, flags, settings) from None

        own = inspect.signature(command, eval_str=True).parameters
        parameters = [parameter for name, parameter in own.items() if name != "settings"]
        parameters += [_keyword(each.name, _as_option(each, flags[each])) for each in flags]
        parameters.append(_keyword("config", _CONFIG))
        with_loaded_settings.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        with_loaded_settings.__annotations__ = {each.name: each.annotation for each in parameters}
        return with_loaded_settings

    return decorate


def read_options(settings: Settings, model: "HybridQuantumClassifier | None" = None) -> ReadOptions:
    """A label or id column must exist only if the user named it, and so must a declared field."""
    types = settings.field if model is None else model.fields or {}
    stored = [name for name in types if not matches(list(settings.field), name)]
    return ReadOptions(
        label=settings.label if "label" in settings.given else None,
        id=settings.id if "id" in settings.given else None,
        ignore=settings.ignore,
        decimal=settings.decimal,
        known_features=tuple(dict.fromkeys([*(model.feature_names if model else ()), *stored])),
        na_label=settings.na_label,
        fields=types,
        time=settings.time,
        weight=settings.weight,
        header=settings.header,
        worksheet=settings.worksheet,
        features=settings.features,
    )


def check_output(
    path: Path | None, inputs: Iterable[Path | None] = (), *, appended: bool = False
) -> None:
    """Refuse now what would otherwise fail, or do harm, after all the work."""
    if path is None:
        return
    if str(path) == "-":
        raise InputError("- is not a file to write to; standard output holds the results")
    if path.exists() and any(each and each.exists() and path.samefile(each) for each in inputs):
        raise InputError(f"{path} is an input, and cannot also be written to")
    problem = None
    if path.is_dir():
        problem = errno.EISDIR
    elif path.exists() and not (appended or path.is_file()):
        raise InputError(f"{path} is not a regular file, and would be replaced by one")
    elif not path.parent.is_dir():
        problem = errno.ENOENT
    elif path.exists() and not os.access(path, os.W_OK):
        problem = errno.EACCES
    elif not (appended and path.exists()) and not os.access(path.resolve().parent, os.W_OK):
        problem = errno.EACCES  # a file is replaced by writing another beside it
    if problem:
        raise OSError(problem, os.strerror(problem), str(path))


def _is_password(field: Field[Any]) -> bool:
    """A password has no flag, because other users of the machine can read a command line."""
    return field.metadata["secret"] and get_origin(field.type) is not dict


def _naming_origin(error: Exception, flags: Iterable[Field[Any]], settings: Settings) -> Exception:
    """The library's refusal of a parameter starts with its name. Say it as the user wrote it."""
    for each in flags:
        name = each.metadata["parameter"] or each.name
        if each.name in settings.given and re.match(rf"{name}( must be|=\S+ cannot) ", str(error)):
            return InputError(settings.origin(each.name) + str(error).removeprefix(name))
    return error


def _keyword(name: str, annotation: Any) -> inspect.Parameter:
    # The default is None, so that a flag left out does not override a variable or the file.
    kind = inspect.Parameter.KEYWORD_ONLY
    return inspect.Parameter(name, kind, default=None, annotation=annotation)


def _as_option(field: Field[Any], group: str) -> Any:
    container: Any = get_origin(field.type)
    kind: Any = list[str] if container in (tuple, dict) else field.type
    has_default = field.default not in (None, MISSING, (), "") and field.default is not False
    pair = "NAME=TYPE" if field.name == "field" else "NAME=VALUE"
    option = typer.Option(
        help=field.metadata["help"],
        metavar={dict: pair, tuple: "NAME"}.get(container),
        show_default=str(field.default) if has_default else False,
        rich_help_panel=group.capitalize(),
    )
    return Annotated[Optional[kind], option]  # noqa: UP045  (a Literal has no `|` with a variable)
