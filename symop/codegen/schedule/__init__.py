"""How a kernel runs: as data, with a policy for each kind of machine that chooses it."""
