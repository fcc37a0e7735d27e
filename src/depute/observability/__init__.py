"""What a server tells its operator: counters, and the task that a log line is about."""
