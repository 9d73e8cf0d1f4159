# Product quantization, which fits a billion vectors in 40 GB.
bytes_per_vector: 40
memory: 64GB
recall: 0.95
