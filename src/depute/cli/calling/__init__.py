"""What the commands that call an agent share: options, credentials, waiting and failures."""
