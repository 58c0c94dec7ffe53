"""The graph IR: types, variables, nodes, ops, symbolic lengths and the reference interpreter."""
