"""Config files, discovery of plugins, and ownership of components."""
