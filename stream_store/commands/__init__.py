"""The `stream-store` command. Each subcommand parses, calls the library and prints."""

import copy
from typing import Annotated, Any

import typer

from stream_store._util.errors import StreamStoreError
from stream_store._util.messages import command_line_output
from stream_store.commands import (
    building,
    classifying,
    comparing,
    detecting,
    examining,
    inspecting,
    running,
    sharing,
    streaming,
)
from stream_store.commands.flags import Quiet, with_shared_flags
from stream_store.commands.help_layout import CommandWithSections, GroupWithSections
from stream_store.commands.help_text import COMMAND_HELP


class _GroupWithShortErrors(GroupWithSections):
    """Prints an error that the user caused as one message, without a traceback."""

    def invoke(self, ctx: Any) -> Any:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            raise  # A pipe into `head` is not an error, and Typer exits quietly on it.
        except (StreamStoreError, OSError) as error:
            typer.echo(f"Error: {error}", err=True)
            raise typer.Exit(1) from None


class _CommandWithoutRepeats(CommandWithSections):
    """Refuses two different values for one flag, of which Typer would silently keep the last."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        if ctx.resilient_parsing:  # The shell is completing an unfinished command.
            return super().parse_args(ctx, args)
        single = [p for p in self.params if p.param_type_name == "option" and not p.multiple]
        collecting: Any = copy.copy(self)  # Its parser collects every value of each flag.
        collecting.params = [copy.copy(each) for each in self.params]
        for each in collecting.params:
            each.multiple = each.param_type_name == "option"
        values = collecting.make_parser(ctx).parse_args(list(args))[0]
        for each in single:
            if len(set(values.get(each.name) or ())) > 1:
                raise StreamStoreError(f"{each.opts[0]} is given twice, but takes one value.")
        return super().parse_args(ctx, args)


app = typer.Typer(
    cls=_GroupWithShortErrors,
    help="Seeded task streams for continual learning, from frozen features.",
    epilog="Run `stream-store COMMAND --help` for a command's options and an example.",
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,  # Importing rich would double the time that --help takes.
)
COMMANDS: dict[str, Any] = {
    "init": building.init,
    "build": building.build,
    "extract": building.extract,
    "add": building.add,
    "concepts": building.concepts,
    "list": inspecting.list_sets,
    "show": inspecting.show,
    "verify": inspecting.verify,
    "emit": streaming.emit,
    "export": streaming.export,
    "gaps": examining.gaps,
    "audit": examining.audit,
    "report": examining.report,
    "run": running.run,
    "predict": classifying.predict,
    "update": classifying.update,
    "compare": comparing.compare,
    "cite": comparing.cite,
    "share": sharing.share,
    "record": detecting.record,
    "train-detector": detecting.train_detector,
    "protocols": detecting.protocols,
}
for name, command in COMMANDS.items():
    app.command(
        name,
        cls=_CommandWithoutRepeats if name in ("add", "predict", "update") else CommandWithSections,
        short_help=COMMAND_HELP[name].summary if name in COMMAND_HELP else None,
    )(with_shared_flags(command))


@app.callback(invoke_without_command=True)
def _main(
    context: typer.Context,
    quiet: Quiet = False,
    version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False,
) -> None:
    context.with_resource(command_line_output(quiet))
    if version:
        from importlib import metadata

        typer.echo(f"stream-store {metadata.version('stream-store')}")
        raise typer.Exit
