"""The driver's end of the wire, and what shares its descriptors."""
