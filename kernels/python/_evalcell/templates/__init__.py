"""A warm process with `preload` imported, whose copies become kernels or run scripts."""
