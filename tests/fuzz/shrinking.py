"""Cuts a failing program down to a few lines."""

import ast
import copy
import re

_DECLARATIONS = ("given", "shared", "state", "constant")


def _names(node, context):
    return {n.id for n in ast.walk(node) if isinstance(n, ast.Name) and isinstance(n.ctx, context)}


def _pruned(statements):
    kept, needed = [], set()
    for statement in reversed(statements):
        if isinstance(statement, ast.FunctionDef):
            if statement.name not in needed:
                continue
            statement.body = _pruned(statement.body)
        elif isinstance(statement, ast.Assign) and not _names(statement, ast.Store) & needed:
            continue
        kept.append(statement)
        needed |= _names(statement, ast.Load)
    return kept[::-1]


def without_dead_code(text):
    lines = [ast.unparse(statement) for statement in _pruned(ast.parse(text).body)]
    return "\n".join(lines).replace("\n\n", "\n")


def _called(node):
    return getattr(node.func, "id", None) if isinstance(node, ast.Call) else None


def _is_variable(node):
    return isinstance(node, ast.Name) and re.fullmatch(r"[a-z]\d+", node.id) and node.id[0] != "f"


def _simpler(tree):
    """Each node that might be replaced, with the text of what might stand in its place."""
    statements = [node for node in ast.walk(tree) if isinstance(node, ast.Expr | ast.Assign | ast.Return)]
    assigned = {ast.unparse(s.targets[0]): s for s in statements if isinstance(s, ast.Assign)}
    actions = [node for node in statements if isinstance(node, ast.Expr)]
    for node in actions if len(actions) > 1 else ():
        yield node.value, "None"
    for node in actions:
        if _called(node.value) == "update":
            yield node.value, f"output({ast.unparse(node.value.args[1])})"
        elif _called(node.value) == "output":
            source = assigned.get(ast.unparse(node.value.args[0]), node).value
            for name in sorted({n.id for n in ast.walk(source) if _is_variable(n)}):
                yield node.value, f"output({name})"
    for statement in reversed(statements):
        if _called(statement.value) in _DECLARATIONS or isinstance(statement, ast.Expr):
            continue
        for node in ast.walk(statement.value):
            if isinstance(node, ast.Call | ast.BinOp | ast.Subscript | ast.UnaryOp):
                parts = [n for n in ast.iter_child_nodes(node) if isinstance(n, ast.Call | ast.BinOp)]
                for part in sorted({ast.unparse(n) for n in ast.walk(node) if _is_variable(n) or n in parts}):
                    # Two names for one variable would change what a gradient for it means.
                    yield node, f"{part}.copy()" if node is statement.value and part.isalnum() else part


def _replaced(tree, node, text):
    memo = {id(node): ast.parse(text, mode="eval").body}
    lines = ast.unparse(copy.deepcopy(tree, memo)).splitlines()
    return "\n".join(line for line in lines if line != "None")


def _candidates(text):
    tree = ast.parse(text)
    for node, simpler in _simpler(tree):
        yield _replaced(tree, node, simpler)
    differentiated = " ".join(re.findall(r"(?:grad|vjp|jvp|jacobian|hessian|replaced)\(.*", text)) + " "
    for name, source in re.findall(r"(\w+) = (\w+)\.copy\(\)$", text, re.MULTILINE):
        if not re.search(rf"\b{name}\b", differentiated) or len(re.findall(rf"\b{source}\b", text)) == 2:
            yield re.sub(rf"\b{name}\b", source, re.sub(rf" *\b{name} = .*\n", "", text))
    lengths = re.findall(r"\b\d+\b", " ".join(re.findall(r"', (\[.*\])", text)))
    for n in sorted({int(n) for n in lengths if int(n) > 5}, reverse=True):
        for shorter in (3, 5, 17, 65):
            if shorter < n:
                yield re.sub(rf"(?<![\w.]){n}(?![\w.])", str(shorter), text)
    yield re.sub(r"\b(shared|state|constant)\(", "given(", text)
    yield text.replace("float32", "float64")


def _weight(text):
    return len(re.findall(r"\w+", text.replace(".copy()", ""))), len(text), text.count("float32")


def shrink(text, fails, most_tries=400):
    """A smaller text for which `fails` still holds."""
    tried = set()
    while len(tried) < most_tries:
        # A change that failed to keep the fault is seldom worth a second try, so go on from where it was.
        position, before = 0, text
        while len(tried) < most_tries and (rest := list(_candidates(text))[position:]):
            for candidate in map(without_dead_code, rest):
                if candidate not in tried and _weight(candidate) < _weight(text):
                    tried.add(candidate)
                    if fails(candidate):
                        text = candidate
                        break
                position += 1
        if text == before:
            break
    return text
