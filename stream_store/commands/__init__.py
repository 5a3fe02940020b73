"""The `stream-store` command. Each subcommand parses, calls the library and prints."""

from typing import Any

import typer
from typer.core import TyperGroup

from stream_store._util.errors import StreamStoreError
from stream_store.commands import building, detecting, examining, inspecting, running, streaming


class _OneMessagePerMistake(TyperGroup):
    def invoke(self, ctx: Any) -> Any:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            raise  # `| head` is no mistake, and Typer exits quietly on it
        except (StreamStoreError, OSError) as error:
            typer.echo(f"Error: {error}", err=True)
            raise typer.Exit(1) from None


app = typer.Typer(
    cls=_OneMessagePerMistake,
    help="Seeded task streams for continual learning, from frozen features.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,  # importing rich would double the time that --help takes
)
app.command()(building.init)
app.command()(building.extract)
app.command()(building.add)
app.command()(building.concepts)
app.command("list")(inspecting.list_sets)
app.command()(inspecting.show)
app.command()(inspecting.verify)
app.command()(streaming.emit)
app.command()(streaming.export)
app.command()(examining.gaps)
app.command()(examining.audit)
app.command()(examining.report)
app.command()(running.run)
app.command()(detecting.record)
app.command()(detecting.train_detector)
app.command()(detecting.protocols)
