- id: check
  name: wb check
  description: Check the models and the steps, and verify the store if there is one.
  entry: wb check
  language: python
  # The whole chain is checked, since one file can break a step in another.
  pass_filenames: false
  files: (\.py|\.json|\.ya?ml|\.toml|workbench\.lock)$
- id: check-upcasters
  name: wb check-upcasters
  description: Try every upcaster on inputs generated from its schema.
  entry: wb check-upcasters
  language: python
  # The whole chain is checked, since one file can break a step in another.
  pass_filenames: false
  files: (\.py|\.json|\.ya?ml|\.toml|workbench\.lock)$
