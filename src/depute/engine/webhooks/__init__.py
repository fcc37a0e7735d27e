"""A task's push configurations, and their delivery."""
