"""Tools: made from functions, gathered from toolsets, and offered under safe names."""
