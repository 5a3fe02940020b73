"""Finds which flags the user typed, and writes them as a command again."""

import shlex
from collections.abc import Collection
from typing import Any


def typed_flags(context: Any) -> dict[str, str]:
    """Returns the flag of each parameter that was given on the command line, by its name."""
    return {
        each.name: each.opts[0] if each.param_type_name == "option" else each.metavar
        for each in context.command.params
        if context.get_parameter_source(each.name).name == "COMMANDLINE"
        and context.params[each.name] not in (None, (), [])
    }


def command_line(context: Any, without: Collection[str]) -> str:
    """Returns the running command, without some parameters and without credentials in its URLs."""
    from stream_store.store.connection import without_credentials

    words, typed = ["stream-store", context.command.name], typed_flags(context)
    for each in context.command.params:
        if each.name not in typed or each.name in without:
            continue
        value = context.params[each.name]
        if isinstance(value, bool):
            words.append(each.opts[0] if value else each.secondary_opts[0])
            continue
        for item in map(str, value if isinstance(value, list | tuple) else [value]):
            text = without_credentials(item) if "://" in item else item
            words += [each.opts[0], text] if each.param_type_name == "option" else [text]
    return shlex.join(words)
