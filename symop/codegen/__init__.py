"""From a rewritten graph to C: lowering, fusion, loop scheduling, the memory plan and the printer."""
