"""Every workload, by group. To add one, write its model and arguments and list it in a group."""

from benchmarks.workloads import (
    blocks,
    core,
    dense,
    loops,
    nested,
    networks,
    sparse,
    statistics,
    structured,
    varied,
)

GROUPS = {
    "core": core.WORKLOADS,
    "varied": varied.WORKLOADS,
    "loops": loops.WORKLOADS,
    "nested": nested.WORKLOADS,
    "sparse": blocks.WORKLOADS + sparse.WORKLOADS,
    "structured": structured.WORKLOADS,
    "statistics": statistics.WORKLOADS,
    "networks": networks.WORKLOADS,
    "dense": dense.WORKLOADS,
}
WORKLOADS = {workload.name: workload for group in GROUPS.values() for workload in group}
