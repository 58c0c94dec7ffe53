"""The `symop` command."""
