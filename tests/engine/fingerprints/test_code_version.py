"""An agent's code version changes with a deploy, and with nothing else."""

import functools
import json
import os
import subprocess
import sys
from dataclasses import dataclass

import pytest

import depute
from depute.engine.fingerprints.code_version import Code

PROGRAM = {
    "shop/__init__.py": "",
    "shop/agent.py": """
import os, time
from pathlib import Path
import pydantic
import shop
import prompts
from .tools import Till

HERE = Path(__file__).parent
DATABASE = f"sqlite:///{HERE}/shop.db"
STARTED = time.time()
TONE = (HERE / "tone.txt").read_text()
FRUIT = frozenset({"fig", "kiwi", "plum"})
calls, served = [], 0

class Order(pydantic.BaseModel):
    item: str = "fig"

def count():
    global served
    served += 1

def sell(text):
    from shop import late
    import extra
    count()
    calls.append(text in {"a", "b", "c"})
    prompts.used += 1
    Till.opened += 1
    return HERE, DATABASE, STARTED, TONE, FRUIT, served, Order(), prompts.GREETING, shop.late
""",
    "shop/tone.txt": "polite",
    "shop/tools.py": "class Till:\n    opened = 0\n",
    "shop/late.py": "from . import (\n    later,  # too\n)\n",
    "shop/later.py": "LIMIT = 1\n",
    "extra.py": "RATE = 1\n",
    "prompts.py": "used = 0\nGREETING = open(__file__[:-2] + 'txt').read()\n",
    "prompts.txt": "Hello",
    "unrelated.py": "",
}
MAIN = """
from depute.engine.fingerprints.code_version import Code
from shop.agent import sell
before = Code({"sell": sell})
sell("a")
print(before.version, Code({"sell": sell}).version, before.uses_idempotency_keys)
"""


def deploy(folder, changes=(), seed="0"):
    """The version at start, that after a call, and whether idempotency keys are used."""
    for name, text in (PROGRAM | dict(changes)).items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    environment = os.environ | {"PYTHONHASHSEED": seed}
    command = [sys.executable, "-c", MAIN]
    return subprocess.check_output(command, cwd=folder, env=environment, text=True).split()


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    return deploy(tmp_path_factory.mktemp("released"))


def version(skill):
    return Code({"skill": skill}).version


def test_the_version_is_the_same_in_another_process_and_folder(released, tmp_path):
    assert deploy(tmp_path, {"unrelated.py": "x = 1"}, seed="1") == released


def test_serving_and_late_imports_do_not_change_the_version(released):
    assert released[0] == released[1]


@pytest.mark.parametrize(
    "name",
    ["shop/agent.py", "shop/tone.txt", "shop/tools.py", "shop/later.py", "extra.py", "prompts.txt"],
)
def test_a_change_to_anything_that_a_skill_reaches_changes_the_version(released, tmp_path, name):
    assert deploy(tmp_path, {name: PROGRAM[name] + "\nadded = 2\n"})[0] != released[0]


def test_idempotency_keys_are_found_in_a_module_that_is_imported_late(released, tmp_path):
    paying = {"extra.py": "def pay(ctx): return ctx.idempotency_key"}
    assert (released[2], deploy(tmp_path, paying)[2]) == ("False", "True")


def test_a_package_in_site_packages_is_own_if_it_defines_a_skill(tmp_path):
    site = tmp_path / "site-packages"
    before = deploy(site)[0]
    assert deploy(site, {"extra.py": "RATE = 22"})[0] == before
    assert deploy(site, {"shop/later.py": "LIMIT = 22"})[0] != before


def test_libraries_and_depute_are_not_own_code():
    code = Code({"own": version, "depute's": depute.File.from_url, "standard": json.dumps})
    assert code.is_own(__file__)
    for filename in (depute.__file__, json.__file__, pytest.__file__, "<frozen os>", "<string>"):
        assert not code.is_own(filename)


def test_the_agents_version_and_its_set_of_skills_count():
    def one(): ...

    def other(): ...

    codes = [Code({"a": one}), Code({"a": one}, "2"), Code({"b": one}), Code({"a": other})]
    codes.append(Code({"a": one, "b": other}))
    assert len({code.version for code in codes}) == 5
    assert Code({"b": other, "a": one}).version == codes[-1].version


def in_closure(prompt):
    return lambda: prompt


def in_default(prompt):
    return lambda prompt=prompt: prompt


def in_partial(prompt):
    return functools.partial(in_closure, prompt=("system", prompt))


def in_cached_function(prompt):
    inner = functools.cache(in_closure(prompt))
    return lambda: inner()


def in_frozen_object(prompt):
    @dataclass(frozen=True)
    class Bot:
        prompt: str

        def answer(self):
            return self.prompt

    return Bot(prompt).answer


@pytest.mark.parametrize(
    "make", [in_closure, in_default, in_partial, in_cached_function, in_frozen_object]
)
def test_a_constant_that_a_skill_was_made_with_counts(make):
    assert version(make("Be brief")) == version(make("Be brief")) != version(make("Be kind"))
    assert version(make("/plan")) != version(make("/review"))


def test_state_around_a_skill_does_not_count():
    calls, tries, is_down = [], 0, True

    def recover():
        nonlocal is_down
        is_down = False

    def skill():
        nonlocal tries
        tries += 1
        calls.append(is_down)

    before = version(skill)
    skill()
    recover()
    assert version(skill) == before
