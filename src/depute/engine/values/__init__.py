"""Stores a task's input and its steps' results, and gives them back equal and of the same type."""
