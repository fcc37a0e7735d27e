from depute import Agent

agent = Agent("Echo", "Repeats what it hears")

@agent.skill
async def echo(text: str) -> str:
    """Repeat the message."""
    return text
