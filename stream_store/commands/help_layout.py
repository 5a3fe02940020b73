"""Lays out `--help` in groups. Typer can do that only with rich, which is slow to import."""

from typing import Any

from typer.core import TyperCommand, TyperGroup

from stream_store.commands.help_text import COMMAND_GROUPS, COMMAND_HELP, FLAG_GROUPS

MAX_UNGROUPED_FLAGS = 10
_GROUP_OF_FLAG = {flag: title for title, flags in FLAG_GROUPS.items() for flag in flags.split()}


class GroupWithSections(TyperGroup):
    """Lists its commands under the titles of `COMMAND_GROUPS`."""

    def format_commands(self, ctx: Any, formatter: Any) -> None:
        others = [name for name in self.commands if name not in COMMAND_HELP]
        width = max(map(len, self.commands))
        for title, names in {**COMMAND_GROUPS, "Other commands": others}.items():
            rows = [(name.ljust(width), self.commands[name].get_short_help_str()) for name in names]
            _write_section(formatter, title, rows)


class CommandWithSections(TyperCommand):
    """Shows its example, and groups its flags under the titles of `FLAG_GROUPS` if it has many."""

    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        return ["[OPTIONS]", *map(_argument_name, self._parameters(ctx, "argument"))]

    def format_options(self, ctx: Any, formatter: Any) -> None:
        if self.name in COMMAND_HELP:
            with formatter.section("Example"):
                # It is not wrapped, so that it can be copied as one line.
                formatter.write(f"  stream-store {self.name} {COMMAND_HELP[self.name].example}\n")

        arguments = self._parameters(ctx, "argument")
        rows = [(_argument_name(each), each.get_help_record(ctx)[1]) for each in arguments]
        _write_section(formatter, "Arguments", rows)

        flags = self._parameters(ctx, "option")
        titles = _GROUP_OF_FLAG if len(flags) > MAX_UNGROUPED_FLAGS else {}
        sections: dict[str, list[Any]] = {title: [] for title in ("Options", *FLAG_GROUPS)}
        for flag in flags:
            title = next((titles[name] for name in flag.opts if name in titles), "Options")
            sections["Options" if flag.required else title].append(flag.get_help_record(ctx))
        for title, rows in sections.items():
            _write_section(formatter, title, rows)

    def _parameters(self, ctx: Any, kind: str) -> list[Any]:
        parameters: list[Any] = self.get_params(ctx)
        return [each for each in parameters if each.param_type_name == kind and not each.hidden]


def _argument_name(argument: Any) -> str:
    """Returns a name such as PATH or [NAMES]..., which newer versions of Typer would decorate."""
    name = argument.metavar or argument.name.upper()
    if not argument.required and not name.startswith("["):
        name = f"[{name}]"
    return name + "..." if argument.nargs == -1 and not argument.metavar else name


def _write_section(formatter: Any, title: str, rows: list[tuple[str, str]]) -> None:
    if rows:
        with formatter.section(title):
            formatter.write_dl(rows)
