"""Building agents: the builder, its checks, model selection, and the blocking facade."""
