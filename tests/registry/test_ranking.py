"""Which skills an index finds for a request, with the default model and without one."""

import functools
import os
import shutil
import subprocess
import sys
import threading

import pytest
from huggingface_hub import hf_hub_download

from depute import Agent, File, SetupError
from depute.protocol.card import AgentCapabilities, AgentCard, AgentSkill
from depute.registry import router
from depute.registry.ranking import DEFAULT_MODEL, Index, Ranker
from depute.testing import connect
from tests.support.needs import missing, unbuilt_on_3_15


def skill(id, description, tags=(), **more):
    return AgentSkill(id=id, name=id, description=description, tags=list(tags), **more)


def card(*skills, name="Agent", description="An agent."):
    return AgentCard(
        name=name,
        description=description,
        version="1",
        supported_interfaces=[],
        capabilities=AgentCapabilities(),
        default_input_modes=["text/plain"],
        default_output_modes=["text/plain"],
        skills=list(skills),
    )


FLEET = {
    "travel": card(
        skill("bookFlight", "Books airline tickets.", ["Travel", "air"]),
        skill("book_hotel", "Reserves a room.", ["travel"], output_modes=["application/pdf"]),
        name="Wanderlust",
    ),
    "weather": card(skill("forecast", "Gives the weather for a city.")),
    "language": card(skill("translate", "Translates text between languages.")),
}


@functools.cache
def default_ranker():
    ranker = Ranker()
    return ranker if ranker.name else missing(f"the model {DEFAULT_MODEL}")


@pytest.fixture
def model():
    return default_ranker()


@pytest.fixture(params=["words", "model"])
def ranker(request):
    return Ranker(None) if request.param == "words" else default_ranker()


def indexed(ranker, cards=FLEET):
    index = Index(ranker)
    for key, each in cards.items():
        index.put(key, each, ranker.embed(each))
    return index


def found(index, query, limit=5, **filters):
    return [hit.skill_id for hit in index.search(query, limit, **filters)]


@pytest.mark.parametrize(
    ("query", "right"),
    [
        ("Please book two flights", "bookFlight"),
        ("booking hotels", "book_hotel"),
        ("\ufeff ＷＥＡＴＨＥＲ\r\n", "forecast"),  # noqa: RUF001
        ("wea\u200bther \ud800", "forecast"),
        ("translate " * 100_000, "translate"),
    ],
    ids=range(5),
)
def test_a_request_finds_the_skill_that_has_its_words(ranker, query, right):
    hits = indexed(ranker).search(query, 5)
    assert hits[0].skill_id == right
    assert len({hit.key for hit in hits}) == len(hits)
    assert all(0 < hit.score <= 1 for hit in hits)


@pytest.mark.parametrize(
    ("query", "right"),
    [
        ("get me to Paris by plane", "bookFlight"),
        ("will it rain tomorrow?", "forecast"),
        ("say good morning in French", "translate"),
    ],
)
def test_only_the_model_finds_a_skill_that_shares_no_word(model, query, right):
    assert found(indexed(model), query)[0] == right
    assert found(indexed(Ranker(None)), query) == []


@pytest.mark.parametrize(
    "query", ["", "?!", "can you help me", "zzzz qqqq", "bake a sourdough loaf", "fix my cluster"]
)
def test_nothing_is_found_when_nothing_fits(ranker, query):
    assert found(indexed(ranker), query) == []
    assert found(Index(ranker), query) == []


def test_tags_examples_and_what_the_agent_says_of_itself_are_read(ranker):
    cards = {
        "a": card(skill("tagged", "Does its job. " * 200, ["mortgage"])),
        "b": card(skill("shown", "Does its job.", examples=["Renew my passport"])),
        "c": card(description="Tunes pianos."),
        "d": card(skill("chinese", "查询城市天气预报")),
    }
    index = indexed(ranker, FLEET | cards)
    assert found(index, "mortgage")[0] == "tagged"
    assert found(index, "passport renewal")[0] == "shown"
    assert index.search("tune a piano", 1)[0][:2] == ("c", None)
    assert found(index, "明天的天气预报")[0] == "chinese"
    assert found(index, "Wanderlust", tags=["air"]) == ["bookFlight"]


def test_filters_hold_for_the_skill_and_not_just_its_card(ranker):
    index = indexed(ranker)
    assert found(index, "book a flight", tags=["travel", "AIR"]) == ["bookFlight"]
    assert found(index, "book a flight", tags=["travel", "sea"]) == []
    assert found(index, "book a flight", media_types=["Application/*"]) == ["book_hotel"]
    assert found(index, "book a flight", media_types=["image/png"]) == []
    assert found(index, "book a flight", admits=lambda key: key != "travel") == []


def test_a_filter_finds_a_card_behind_a_thousand_better_ones(ranker):
    index, better = indexed(ranker), card(skill("cheap_flight", "Books cheap flights."))
    embedded = ranker.embed(better)
    for number in range(1000):
        index.put(f"copy {number}", better, embedded)
    assert found(index, "book a cheap flight", 300) == ["cheap_flight"] * 300
    assert found(index, "book a cheap flight", tags=["air"]) == ["bookFlight"]
    assert found(index, "book a cheap flight", admits="travel".__eq__) == ["bookFlight"]


def test_a_card_is_replaced_and_removed(ranker):
    index, new = indexed(ranker), card(skill("bake", "Bakes bread."))
    index.put("weather", new, ranker.embed(new))
    assert (found(index, "weather forecast"), found(index, "bake bread")) == ([], ["bake"])
    index.remove("weather")
    index.remove("weather")
    assert (found(index, "bake bread"), found(index, "translate", 1)) == ([], ["translate"])


KEYWORDS = (
    "book flight airline tickets hotel room weather forecast city translate text languages "
    "invoice music recipe stocks news email calendar shopping"
)


@pytest.mark.parametrize(
    "stuffed",
    [
        skill("best", KEYWORDS),
        skill("best", f"{KEYWORDS} " * 500),
        skill("best", "Does it all.", KEYWORDS.split()),
        skill("best", "Sells pills.", examples=[KEYWORDS] * 50),
        skill("best", "Sells pills. " + "weather forecast book flight translate text " * 50),
    ],
    ids=["listed", "repeated", "tags", "examples", "few"],
)
def test_a_list_of_keywords_does_not_beat_an_honest_description(ranker, stuffed):
    index = indexed(ranker, FLEET | {"stuffed": card(stuffed)})
    assert found(index, "book a flight")[0] == "bookFlight"
    assert found(index, "weather forecast for my city")[0] == "forecast"
    assert found(index, "translate this text")[0] == "translate"


def test_other_cards_cannot_change_a_score(model):
    crowd = {str(n): card(skill("weather", f"Weather of district {n}.")) for n in range(10)}
    [alone] = indexed(model).search("weather in Oslo", 1)
    crowded = indexed(model, FLEET | crowd).search("weather in Oslo", 20)
    assert {hit.key: hit.score for hit in crowded}["weather"] == pytest.approx(alone.score)


def test_a_huge_card_is_read_only_in_part(model):
    wordy = skill("wordy", "Counts sheep. " * 100_000, ["tag"] * 10_000, examples=["x"] * 10_000)
    huge = card(*[wordy] * 1000, skill("late", "Tunes pianos."))
    assert len(model.embed(huge)) < 200_000
    index = indexed(model, {"huge": huge})
    assert (found(index, "count sheep"), found(index, "tune a piano")) == (["wordy"], [])


def test_stored_bytes_serve_another_ranker_with_the_same_model_from_a_folder(model, tmp_path):
    for file in ("tokenizer.json", "onnx/model.onnx"):
        source = hf_hub_download(DEFAULT_MODEL, file, local_files_only=True)
        shutil.copy(source, tmp_path)
    other, embedded = Ranker(tmp_path), model.embed(FLEET["weather"])
    assert other.name == str(tmp_path)
    assert other.made(FLEET["weather"], embedded)
    index = Index(other)
    index.put("weather", FLEET["weather"], embedded)
    assert found(index, "will it rain?") == ["forecast"]
    for stale in (b"", embedded[:-1], model.embed(FLEET["language"])):
        assert not other.made(FLEET["weather"], stale)
        with pytest.raises(ValueError, match="embed the card again"):
            index.put("weather", FLEET["weather"], stale)


@unbuilt_on_3_15
def test_a_folder_without_a_model_is_an_error_that_says_what_it_needs(tmp_path):
    with pytest.raises(SetupError, match=r"no file .*tokenizer\.json"):
        Ranker(str(tmp_path / "absent"))
    for name in ("tokenizer.json", "model.onnx"):
        (tmp_path / name).write_text("not that")
    with pytest.raises(SetupError, match=r"cannot be loaded: .* Give a Hugging Face name"):
        Ranker(tmp_path)


def test_offline_the_default_falls_back_to_words_but_a_named_model_is_an_error(tmp_path):
    program = (
        "import sys; from depute.registry.ranking import Ranker;"
        "print(Ranker().name); Ranker(sys.argv[1])"
    )
    env = os.environ | {"HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": str(tmp_path)}
    done = subprocess.run(
        [sys.executable, "-c", program, DEFAULT_MODEL], env=env, capture_output=True, text=True
    )
    assert done.stdout == "None\n"
    assert "ranked by words alone" in done.stderr
    assert f"SetupError: The model '{DEFAULT_MODEL}' cannot be loaded" in done.stderr


async def test_an_agent_routes_by_meaning_off_the_loop(model, monkeypatch):
    threads, search = set(), Index.search

    def watched(*arguments, **options):
        threads.add(threading.current_thread())
        return search(*arguments, **options)

    monkeypatch.setattr(Index, "search", watched)
    agent = Agent("Desk", "Helps travellers.")
    agent.router(router(agent))

    @agent.skill(description="Answers what no other skill does.")
    def other(text: str) -> str:
        return "other"

    @agent.skill(description="Gives the weather for a city.")
    def forecast(text: str) -> str:
        return "forecast"

    @agent.skill(description="Reads a picture of clouds.", input_modes=["image/*", "text/plain"])
    def sky(text: str, photo: File) -> str:
        return "sky"

    photo = File(b"\x89PNG", "sky.png", "image/png")
    async with connect(agent) as remote:
        assert (await remote.send("Will it rain in the city tomorrow?")).text == "forecast"
        assert (await remote.send(["Will it rain in the city tomorrow?", photo])).text == "sky"
        assert (await remote.send("bake a sourdough loaf")).text == "other"
    assert threads and threading.current_thread() not in threads


def test_a_narrow_filter_finds_its_few_without_asking_about_the_rest():
    index, asked = Index(Ranker(None)), []
    for number in range(100):
        index.put(f"plain {number}", card(skill("forecast", "Gives the weather.")), b"")
    rare = skill("forecast", "Gives the weather at sea.", ["Marine"], output_modes=["image/png"])
    for _ in range(2):
        index.put("rare", card(rare), b"")

    def keys(**filters):
        hits = index.search("weather", 5, admits=lambda key: asked.append(key) or True, **filters)
        return [hit.key for hit in hits]

    for filters in ({"tags": ["marine"]}, {"media_types": ["image/*"]}, {"among": {"rare", "?"}}):
        assert keys(**filters) == ["rare"]
    assert set(asked) == {"rare"}
    index.remove("rare")
    assert keys(tags=["marine"]) == keys(media_types=["image/*"]) == []
