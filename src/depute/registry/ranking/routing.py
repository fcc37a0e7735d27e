"""`router`: lets an agent choose among its own skills as a registry would."""

import asyncio
import threading
from collections.abc import Awaitable, Callable
from pathlib import Path

from depute.agent import Agent
from depute.protocol.card import AgentCapabilities, AgentCard, AgentSkill
from depute.protocol.model import Message
from depute.registry.ranking.index import Index
from depute.registry.ranking.ranker import DEFAULT_MODEL, Ranker
from depute.skills.modes import ANY, JSON, overlap
from depute.skills.skill import Skill


def router(
    agent: Agent, model: str | Path | None = DEFAULT_MODEL
) -> Callable[[Message], Awaitable[str | None]]:
    """A function for `agent.router`: it gives the skill that fits a message's text best, if any.

    The model is loaded now. Skills are read at the first message, so they may be declared later.
    """
    ranker = Ranker(model)
    index = Index(ranker)
    indexed: set[str] = set()
    lock = threading.Lock()

    def choose(message: Message) -> str | None:
        with lock:
            for id in {id for id, skill in agent.skills.items() if skill.is_routed} - indexed:
                card = _card(agent.skills[id])
                index.put(id, card, ranker.embed(card))
                indexed.add(id)
        hits = index.search(message.text, 1, admits=lambda id: _takes(agent.skills[id], message))
        return hits[0].key if hits else None

    async def route(message: Message) -> str | None:
        return await asyncio.to_thread(choose, message)

    return route


def _takes(skill: Skill, message: Message) -> bool:
    """A file or data beside the text rules out the skills that have no use for it."""
    sent = [
        part.media_type or (JSON if part.raw is None and part.url is None else ANY)
        for part in message.parts
        if part.text is None
    ]
    return not sent or overlap(skill.input_modes, sent)


def _card(skill: Skill) -> AgentCard:
    described = AgentSkill(
        id=skill.id,
        name=skill.name,
        description=skill.description,
        tags=skill.tags,
        examples=skill.examples,
    )
    return AgentCard(
        name="",
        description="",
        version="",
        supported_interfaces=[],
        capabilities=AgentCapabilities(),
        default_input_modes=[],
        default_output_modes=[],
        skills=[described],
    )
