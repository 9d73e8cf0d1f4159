# yaml-language-server: $schema=schema.json
# Incrementally re-index the repositories, and list the clones between them.
steps:
  - index:
      inputs: "@repositories.txt"
      out: code.store
      profile: ../index/balanced.yaml
      prune: true  # Remove the repositories that are no longer listed.
  - clones:
      inputs: code.store
      across: true
      skip_tests: true
      report: clones.html
    save: clones.sarif
metrics:
  file: nightly.prom
