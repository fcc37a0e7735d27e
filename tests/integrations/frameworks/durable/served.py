"""Serves one arrangement of one framework's clerk, as the environment names them."""

import importlib
import os

from depute import Agent


def clerks():
    name = os.environ["FRAMEWORK"]
    return importlib.import_module(f"tests.integrations.frameworks.durable.clerks.{name}")


def agent_of(skill):
    agent = Agent("Refunds", "Handles refunds")
    agent.skill(skill, id="refund", description="Refunds orders")
    return agent


def serve(arrangement, stage_url, folder, port):
    from depute.cli import main

    os.chdir(folder)
    os.environ["STAGE_URL"] = stage_url
    globals()["agent"] = agent_of(getattr(clerks(), arrangement)())
    main(["serve", f"{__name__}:agent", "--port", str(port)])
