"""The official JS SDK in memory, on Express in production mode."""

from pathlib import Path

from tests.interop.installation import PEERS, node


def command(port: int) -> list[str]:
    script = Path(__file__).with_suffix(".cjs")
    return [node(), str(script), str(port), str(PEERS / "js" / "package.json")]
