"""Runs: their handle, the built-in loop, and the calls of models and tools."""
