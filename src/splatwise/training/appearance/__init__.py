"""The appearance model: what lies between a render and its photo."""
