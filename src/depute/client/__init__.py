"""Calls any A2A agent."""
