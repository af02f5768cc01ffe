"""Turns the keywords of a verb of `api` into flags, and the parsed flags back into keywords."""

import argparse
import inspect
import typing
from collections.abc import Callable
from typing import Any

from touchstone.cli import console
from touchstone.keywords import Flag, flag_of


def add_flags(command: argparse.ArgumentParser, verb: Callable[..., object]) -> None:
    """Gives `command` a flag for each keyword of `verb` that declares one."""
    flags = _declared_flags(verb)
    groups = {
        name: command.add_mutually_exclusive_group()
        for name in dict.fromkeys(flag.group for flag in flags.values() if flag.group)
    }
    for keyword, flag in flags.items():
        name = f"--{flag.name or keyword.replace('_', '-')}"
        settings: dict[str, Any] = {
            "action": argparse.BooleanOptionalAction if flag.has_opposite else "store_true"
        }
        if flag.metavar or flag.choices:
            settings = {
                "action": "append" if flag.repeats_into else "store",
                "metavar": flag.metavar,
                "type": flag.parse,
                "choices": flag.choices,
            }
        groups.get(flag.group, command).add_argument(
            name, dest=keyword, default=None, required=flag.required, help=flag.help, **settings
        )
    command.set_defaults(declared_flags=flags)


def from_flags(args: argparse.Namespace) -> dict[str, Any]:
    """The keywords for the command's verb: the flags that were given, and a display of progress."""
    keywords: dict[str, Any] = {"progress": console.progress}
    for keyword, flag in args.declared_flags.items():
        if (value := getattr(args, keyword)) is not None:
            keywords[keyword] = flag.repeats_into(value) if flag.repeats_into else value
    return keywords


def _declared_flags(verb: Callable[..., object]) -> dict[str, Flag]:
    """The flags of the verb's own parameters, and then those of its `**keywords: Unpack[...]`."""
    annotations: dict[str, object] = {}
    for name, parameter in inspect.signature(verb).parameters.items():
        if parameter.kind is parameter.VAR_KEYWORD:
            (shared,) = typing.get_args(parameter.annotation)
            annotations |= shared.__annotations__
        else:
            annotations[name] = parameter.annotation
    return {name: flag for name, each in annotations.items() if (flag := flag_of(each))}
