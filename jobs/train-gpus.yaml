# yaml-language-server: $schema=schema.json
# Train a model on four GPUs, and index the corpus with it. Every node must mount model/.
steps:
  - train:
      inputs: corpus/
      out: model
      workers: 4
      gpus: 4
      groups: 64
      steps: 9000
  - index:
      inputs: corpus/
      out: trained.store
      model: model
      gpus: 4
