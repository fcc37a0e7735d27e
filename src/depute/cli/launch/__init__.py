"""What the commands that start a server share: loading, ports, logging, workers and the banner."""
