"""Three standard modules that every start needs. Their private twins have the same names, and load much sooner."""

from . import imports

__all__ = ["ast", "codecs", "signal"]

TYPE_CHECKING = False
if not TYPE_CHECKING:
    try:
        import _ast as ast
        import _codecs as codecs
        import _signal as signal

        has_twins = bool(ast.PyCF_ONLY_AST and codecs.register_error and signal.pthread_sigmask)
    except (ImportError, AttributeError):
        has_twins = False
if TYPE_CHECKING or not has_twins:
    with imports.Standard():
        import ast
        import codecs
        import signal
