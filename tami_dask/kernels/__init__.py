"""Compiled numeric loops on plain arrays, dense and CSR. No I/O."""
