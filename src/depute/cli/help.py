"""`depute help`: the same as --help after a command's name."""

import click


@click.command()
@click.argument("words", nargs=-1, metavar="[COMMAND]...")
@click.pass_context
def help(ctx: click.Context, words: tuple[str, ...]) -> None:
    """Show the help of a command, as in `depute help task get`."""
    root = ctx.find_root()
    root.command.main([*words, "--help"], prog_name=root.info_name)
