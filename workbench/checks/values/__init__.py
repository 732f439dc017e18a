"""What a step does to values: its lineage, and the rules that follow from the lineage.

A step can give valid events with wrong values, as `int(price * 100)` does. The modules find such steps in four stages:

1. Take payloads apart: `leaves`, `quantities`, `names`.
2. Learn where each output field comes from: `lineage`, with `alternatives` and `relations`. `summary` describes it.
3. Judge one hop, which is one event passing through one step: `rules` joins `lost_values`, `distortions`,
   `contradictions` and `round_trip`, and leaves out what `excuses` allows.
4. Handle many stored hops at once: `batches` lays them out, `screening` picks those that the rules must judge, and
   `choosing` picks examples for a review.
"""
