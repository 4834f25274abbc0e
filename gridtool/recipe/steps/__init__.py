"""The recipe steps, one a module. Each imports NumPy only when it applies."""
