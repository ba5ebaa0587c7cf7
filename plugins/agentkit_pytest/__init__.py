"""pytest fixtures for testing agents."""
