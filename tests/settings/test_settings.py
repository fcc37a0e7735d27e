import os
import re

import pytest

from depute.cli.serve import OWN_SETTINGS
from depute.protocol.errors import SetupError
from depute.settings import SETTINGS, Settings
from tests.support.paths import ROOT


@pytest.fixture(autouse=True)
def no_variables(monkeypatch):
    for name in [name for name in os.environ if name.startswith("DEPUTE_")]:
        monkeypatch.delenv(name)


def test_a_keyword_wins_over_a_variable_and_that_over_the_default(monkeypatch):
    assert Settings.load() == Settings()
    monkeypatch.setenv("DEPUTE_PORT", "9000")
    monkeypatch.setenv("DEPUTE_ALLOW_ANONYMOUS", "yes")
    assert Settings.load() == Settings.load(port=None) == Settings(port=9000, allow_anonymous=True)
    assert Settings.load(port=0, allow_anonymous=False) == Settings(port=0)


TYPED = [
    ("max_body", "16MiB", 16 * 2**20),
    ("max_body", "1.5 kib", 1536),
    ("max_body", "2MB", 2_000_000),
    ("max_body", "2m", 2 * 2**20),
    ("max_body", "1000", 1000),
    ("max_queued", "10_000", 10_000),
    ("max_queued", "0", 0),
    ("grace", "30s", 30),
    ("grace", "0", 0),
    ("grace", "2 min", 120),
    ("lease", "500ms", 0.5),
    ("allow_anonymous", "TRUE", True),
    ("allow_anonymous", "0", False),
    ("allow_outbound", "10.0.0.0/8", ("10.0.0.0/8",)),
    ("allow_outbound", "public, files.internal,", ("public", "files.internal")),
    ("url", "https://agents.example/echo/", "https://agents.example/echo"),
    ("host", "[::1]", "::1"),
    ("store", "sqlite:///My Tasks/a.db", "sqlite:///My Tasks/a.db"),
    ("port", "", 8000),
    ("grpc_port", "", None),
    ("grpc_port", "0", 0),
]


@pytest.mark.parametrize(("name", "text", "value"), TYPED)
def test_a_value_is_read_as_people_type_it(monkeypatch, name, text, value):
    assert getattr(Settings.load(**{name: value}), name) == value
    for saved in ("{}", " {} ", "{}\r", '"{}"\r', "'{}'"):
        assert getattr(Settings.load(**{name: saved.format(text)}), name) == value
        monkeypatch.setenv(f"DEPUTE_{name.upper()}", saved.format(text))
        assert getattr(Settings.load(), name) == value


@pytest.mark.parametrize(("text", "rate"), [("300/min", (300, 60)), ("1/500ms", (1, 0.5))])
def test_a_rate_that_has_been_read_reads_the_same_again(text, rate):
    assert Settings.load(rate_limit=Settings.load(rate_limit=text).rate_limit).rate_limit == rate


def test_a_repeatable_setting_takes_any_collection():
    assert Settings.load(allow_outbound=["a,b", "c"]).allow_outbound == ("a", "b", "c")
    assert Settings.load(allow_outbound=[]).allow_outbound == ()


def test_dedupe_is_turned_off_by_either_keyword_or_its_variable(monkeypatch):
    assert not Settings.load(dedupe=False).dedupe
    assert not Settings.load(no_dedupe=True).dedupe
    monkeypatch.setenv("DEPUTE_NO_DEDUPE", "1")
    assert not Settings.load().dedupe
    assert Settings.load(dedupe=True).dedupe
    assert Settings.load(no_dedupe=False).dedupe
    with pytest.raises(SetupError, match="contradict"):
        Settings.load(dedupe=True, no_dedupe=True)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("port", "65536"),
        ("port", "tcp://10.0.0.1:8000"),
        ("host", "localhost:8000"),
        ("host", "http://localhost"),
        ("max_body", "16 parsecs"),
        ("max_body", "0"),
        ("max_body", "1e999"),
        ("max_parts", "1,000"),
        ("max_running", "0"),
        ("grace", "-1"),
        ("grace", "1,5s"),
        ("lease", "nan"),
        ("allow_anonymous", "maybe"),
        ("url", "agents.example"),
        ("url", "https://agents.example:port"),
    ],
)
def test_a_bad_value_is_refused_under_the_name_that_it_came_by(monkeypatch, name, text):
    with pytest.raises(SetupError, match=f"^`{name}` must be "):
        Settings.load(**{name: text})
    monkeypatch.setenv(f"DEPUTE_{name.upper()}", text)
    with pytest.raises(SetupError, match=f"^DEPUTE_{name.upper()} must be "):
        Settings.load()


def test_an_unknown_keyword_gets_the_nearest_known_one():
    with pytest.raises(SetupError, match="no setting `max_bdy`; did you mean `max_body`"):
        Settings.load(max_bdy=1)


def test_a_password_is_in_no_error_and_no_repr():
    assert "hunter2" not in repr(Settings.load(store="postgresql://me:hunter2@db/tasks"))
    with pytest.raises(SetupError) as error:
        Settings.load(url="https://me:hunter2@agents.example")
    assert "hunter2" not in str(error.value)


def test_the_reference_lists_every_setting_as_it_is_declared():
    page = (ROOT / "docs/reference/settings.md").read_text()
    rows = re.findall(r"^\| `(--[\w-]+)[^|]*\| `(\w+)` \| `?(.*?)`? ?\| (.*) \|$", page, re.M)
    assert sorted(rows) == sorted(
        (each.flag, each.variable, each.shown_default, each.help)
        for each in (*SETTINGS, *OWN_SETTINGS)
    )
