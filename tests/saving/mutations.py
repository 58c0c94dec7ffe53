"""Random damage to a saved file: to its bytes, and to its JSON with the checksums repaired."""

import copy
import math

import numpy as np

from symop.graph.dtypes import DTYPES
from symop.saving.values import write_array
from tests.saving.crafting import graphs_in

# Nothing between small and impossible, which would really fill memory.
NUMBERS = [-(2**63), -(2**57), -3, -1, 0, 1, 2, 3, 4, 5, 6, 9, 2**57, 2**62, 2**63 - 1]
JUNK = [None, True, 1.5, math.nan, "", "n", "*/\n#", [], [[]], {}, {"unknown": 0}, 2**70, *NUMBERS]


def damaged(data, random):
    data = bytearray(data)
    for _ in range(random.choice([1, 1, 2, 8])):
        # The zip's own records are at the ends, and they are what no checksum covers.
        at = random.choice([random.randrange(len(data)), random.randrange(60), -1 - random.randrange(200)])
        data[at : at + random.choice([0, 1, 1, 1, 4])] = random.choice(
            [bytes([data[at] ^ 1 << random.randrange(8)]), b"\xff" * 4, bytes(4), random.randbytes(1), b""]
        )
    return bytes(data)


def _places(value):
    """Every (container, key) inside some JSON."""
    for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, key
        yield from _places(value[key])


def _anywhere(document, random):
    container, key = random.choice(list(_places(document)))
    if random.random() < 0.2:
        del container[key]
    else:
        other, other_key = random.choice(list(_places(document)))
        container[key] = copy.deepcopy(random.choice([other[other_key], random.choice(JUNK)]))


def _node(document, random):
    return random.choice([node for graph in graphs_in(document) for node in graph["nodes"] if node["inputs"]])


def _rewire(document, random):
    inputs = _node(document, random)["inputs"]
    inputs[random.randrange(len(inputs))] = random.randint(0, max(inputs))


def _other_op(document, random):
    _node(document, random)["op"] = random.randrange(len(document["ops"]))


def _bypass(document, random):
    """Takes a node out of the way, as one would to be rid of a check."""
    document["ops"].insert(0, {"name": "identity", "version": 1, "parameters": {}})
    for node in (node for graph in graphs_in(document) for node in graph["nodes"]):
        node["op"] += 1
    node = _node(document, random)
    node.update(op=0, inputs=node["inputs"][:1])


def _parameter(document, random):
    places = [place for op in document["ops"] for place in _places(op.get("parameters"))]
    for container, key in random.sample(places, min(len(places), 1)):
        old = container[key]
        container[key] = (
            not old if isinstance(old, bool) else random.choice([*NUMBERS, 0, 1, 1, 2, "add", None])
        )


def _constant(document, random):
    constants = [op for op in document["ops"] if isinstance(op.get("constant"), dict)]
    for op in random.sample(constants, min(len(constants), 1)):
        array = np.full(op["constant"]["shape"], random.choice(NUMBERS))
        op["constant"] = write_array(array.astype(op["constant"]["dtype"]), [])


def _input(document, random):
    x = random.choice(document["inputs"])
    if random.random() < 0.5:
        x["dtype"] = random.choice(list(DTYPES))
    else:
        x["shape"] = random.choices(["n", "other", {"unknown": 0}, 0, 1, 3], k=random.randrange(4))


def mutated(document, random):
    """A copy with a few changes. Most leave it well formed, so that they reach the compiler."""
    document = copy.deepcopy(document)
    kinds = [_rewire, _rewire, _other_op, _bypass, _bypass, _parameter, _constant, _input]
    for mutation in random.choices(kinds, k=random.choice([1, 1, 1, 2, 3])):
        mutation(document, random)
    if random.random() < 0.15:
        _anywhere(document, random)
    return document
