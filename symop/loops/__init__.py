"""The loop IR: what ops lower to, and what the printers print."""
