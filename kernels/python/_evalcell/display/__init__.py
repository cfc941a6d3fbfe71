"""Rich output: values, figures, and what a notebook has."""
