"""The Python driver. `boot.py` loads its modules, so import them only as `from . import name`."""
