"""vmap, and the derivatives that are made of it."""
