"""`ctx.delegate`: work that a skill hands to another agent."""
