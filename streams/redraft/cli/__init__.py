"""The `redraft` command: one file for each subcommand."""

import importlib
import logging
import os
import sqlite3
import sys
import threading

import click

from redraft.cli.terminal import printable
from redraft.correction.faults import ProviderError
from redraft_validators import SetupError

_COMMANDS = {
    "check": "Try each outside thing that the app is set to use.",
    "run": "Turn files into records, with no broker.",
    "eval": "Measure an agent on labelled rows, or on archived documents.",
    "worker": "Serve an app's topics until stopped.",
    "publish": "Put documents on an agent's input topic.",
    "backfill": "Make old records again, behind live documents.",
    "tail": "Print an agent's outcomes from its topics.",
    "status": "Say whether documents are flowing, and if not, why.",
    "patterns": "Rank an agent's failures by field and rule.",
    "dead-letters": "List, show and replay an agent's dead letters.",
    "review": "Decide the documents that wait for a person.",
    "explain": "Say why a document has its record.",
    "export": "Write the archive's records to a file.",
    "erase": "Erase documents for good, and print a receipt.",
    "demo": "Send example documents through Kafka topics and a real model.",
}
_EXIT_SECONDS = 2


class _Commands(click.Group):
    """Imports a command only when it is used, as Faust and the OpenAI SDK are slow to import."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(list(_COMMANDS.items()))

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return None
        module = importlib.import_module(f"redraft.cli.{cmd_name.replace('-', '_')}")
        command: click.Command = module.command
        return command


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="redraft")
def _redraft() -> None:
    """Turn documents into validated records with a self-correcting LLM agent.

    Settings come from the environment or .env: OPENAI_API_KEY, OPENAI_BASE_URL, REDRAFT_MODEL,
    REDRAFT_BROKER, and the others in docs/reference/settings.md. Try `redraft demo` first.
    """


def main() -> None:
    # Each command says what went wrong in one line of its own.
    for name in ("aiokafka", "asyncio", "redraft"):
        logging.getLogger(name).setLevel(logging.CRITICAL)
    try:
        _redraft(prog_name="redraft")
    except SystemExit as exit:
        code = exit.code if isinstance(exit.code, int) else 1
    except (SetupError, ProviderError, OSError) as error:
        click.echo(f"Error: {printable(' '.join(str(error).split()))}", err=True)
        code = 1
    except sqlite3.OperationalError as error:
        click.echo(f"Error: cannot keep the results and answers: {error}", err=True)
        code = 1
    # A check that is stuck on a thread must not keep the process alive.
    deadline = threading.Timer(_EXIT_SECONDS, os._exit, [code])
    deadline.daemon = True
    deadline.start()
    sys.exit(code)
