"""From a model to networks and plans: shape ranges, profiles, stages and building."""
