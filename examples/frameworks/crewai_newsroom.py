"""A CrewAI crew whose caller reviews the outline before the article is written.

Needs depute[crewai] and OPENAI_API_KEY:

    depute serve examples/frameworks/crewai_newsroom.py
"""

import crewai

from depute import Agent
from depute.integrations.crewai import as_skill

writer = crewai.Agent(
    role="Writer",
    goal="Write short, exact articles",
    backstory="You write for engineers.",
    llm="openai/gpt-4o-mini",
)
outline = crewai.Task(
    description="Outline an article on {topic}.",
    expected_output="Three headings",
    agent=writer,
    human_input=True,
)
article = crewai.Task(description="Write the article.", expected_output="200 words", agent=writer)
crew = crewai.Crew(agents=[writer], tasks=[outline, article])

agent = Agent("Newsroom", "Writes articles")
agent.skill(as_skill(crew), id="write", description="Writes an article on a topic")
