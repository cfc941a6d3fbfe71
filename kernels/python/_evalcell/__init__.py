"""The Python driver. It is an ordinary package, which a kernel loads from memory through `embedded.py`.

Import whole modules, as in `from ..wire import plain`. Import one that most cells don't need inside the function that
uses it, since each module adds to a kernel's start.
"""
