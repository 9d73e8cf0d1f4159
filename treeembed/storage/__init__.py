"""Local and object storage backends, and atomic writes."""
