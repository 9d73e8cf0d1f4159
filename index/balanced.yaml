# 8-bit scalar quantization (one byte per dimension), in about √n inverted lists.
bytes_per_vector: 136
memory: 64GB
recall: 0.99
