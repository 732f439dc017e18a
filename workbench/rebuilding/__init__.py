"""Making production's tables of a `SqlProjection` equal to the replay, and undoing that."""
