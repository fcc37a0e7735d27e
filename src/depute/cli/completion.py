"""`depute completion`: the script with which a shell completes commands and flags."""

import click
from click.shell_completion import get_completion_class


@click.command()
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
@click.pass_context
def completion(ctx: click.Context, shell: str) -> None:
    """Print a completion script for a shell.

    \b
      eval "$(depute completion bash)"    # in ~/.bashrc; likewise for zsh
      depute completion fish > ~/.config/fish/completions/depute.fish
    """
    script = get_completion_class(shell)
    assert script
    click.echo(script(ctx.find_root().command, {}, "depute", "_DEPUTE_COMPLETE").source())
