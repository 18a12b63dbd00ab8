"""From a model to networks and plans: one network for all profiles, stages, and building."""
