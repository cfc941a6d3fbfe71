"""Rich values as JSON. `src/api/variables.rs` has the format.

The Python kernel's driver has these modules too, so they need no package, and import only whole modules of their own.
"""
