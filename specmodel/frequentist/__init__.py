"""Test statistics and their distributions: asymptotic, exact or from toys."""
