import re
import runpy
from pathlib import Path

from tests.support.served import eventually, said, state, texts

ROOT = Path(__file__).parents[1]


def example(name):
    return runpy.run_path(str(ROOT / "examples" / name))["agent"]


def test_the_readmes_first_agent_is_the_example():
    first = re.search(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)
    assert first[1] == (ROOT / "examples/hello.py").read_text()


def test_links_in_the_docs_lead_to_files():
    for page in [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]:
        for target in re.findall(r"\]\((?!http|#)([^)#]+)", page.read_text()):
            assert (page.parent / target).exists(), f"{page.name} links to {target}"


async def test_the_expenses_example_pays_once_and_withdraws_a_cancelled_claim(serve, capsys):
    first = await serve(example("expenses.py"))
    paid = await first.send([{"data": {"purpose": "train", "euros": 120}}])
    withdrawn = await first.send('{"purpose": "lunch", "euros": 15}')
    await first.stop()
    second = await serve(example("expenses.py"))
    number = re.fullmatch(r"Approve claim (\w+)\?", said(paid))[1]
    assert texts(await second.answer(paid, "yes")) == [f"Paid claim {number}."]
    assert capsys.readouterr().out.splitlines() == [
        "file 120 EUR for train",
        "file 15 EUR for lunch",
        "pay 120 EUR for train",
    ]
    assert state(await second.cancel(withdrawn)) == "CANCELED"
    await eventually(lambda: "withdraw 15 EUR for lunch" in capsys.readouterr().out)
