"""Every workload, by group. To add one, write its model and arguments and list it in a group."""

from benchmarks.workloads import blocks, core, sparse, varied

GROUPS = {"core": core.WORKLOADS, "varied": varied.WORKLOADS, "sparse": blocks.WORKLOADS + sparse.WORKLOADS}
WORKLOADS = {workload.name: workload for group in GROUPS.values() for workload in group}
