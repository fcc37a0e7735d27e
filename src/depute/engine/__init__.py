"""The service, and what runs a skill so that its task outlives the process."""
