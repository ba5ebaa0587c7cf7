"""Errors, values and protocols that the core and its plugins share. Nothing here does I/O."""
