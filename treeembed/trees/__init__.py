"""The flat array representation of trees, and compiled operations on it."""

from treeembed.trees.compilation_progress import install_compilation_listener
from treeembed.trees.numba_cache import install_cache_fallback

# Every module with `@njit(cache=True)` imports this package before it applies the decorator.
install_cache_fallback()
install_compilation_listener()
