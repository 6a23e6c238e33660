"""From a model and its capture to a surface: a mesh, or a map."""
