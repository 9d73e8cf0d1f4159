# yaml-language-server: $schema=schema.json
# Embed a whole corpus, index it, and mark its near-duplicates. Rerun to resume or update.
# Paths are relative to this file's directory. On a cluster, use s3:// URLs or a shared mount.
steps:
  - index:
      inputs: corpus/
      out: corpus.store
      profile: ../index/compact.yaml
  - clones:
      inputs: corpus.store
      dedup: true  # Drops only near-duplicates in structure and content, within one language.
      out: corpus-dedup
metrics:
  file: embed-corpus.prom
