# Uncompressed vectors and exhaustive search. Suitable for up to about a million trees.
factory: IVF1,Flat
recall: 1
