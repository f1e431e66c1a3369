"""The module keeps the shape that its first lines promise."""

import ast
import re
from bisect import bisect
from pathlib import Path

import pool_reporter

SOURCE = Path(pool_reporter.__file__).read_text()
PART_STARTS = [n for n, line in enumerate(SOURCE.split("\n"), 1) if line.startswith("# ====")]
RUN, TOOLS = 1, len(PART_STARTS)
STATEMENTS = ast.parse(SOURCE).body


def names_in(node, context):
    return {n.id for n in ast.walk(node) if isinstance(n, ast.Name) and type(n.ctx) is context}


DEFINED = {
    name: node
    for node in STATEMENTS
    for name in ([node.name] if hasattr(node, "name") else names_in(node, ast.Store))
}


def test_the_run_is_in_the_first_200_lines():
    steps = "run", "make_record", "take_reading", "publish", "main"
    assert max(DEFINED[step].end_lineno for step in steps) <= 200


def test_no_parts_form_a_circle():
    def part(node):
        return bisect(PART_STARTS, node.lineno)

    def may_use(user, used):
        return user == RUN or used in (0, TOOLS) or RUN < used <= user < TOOLS

    wrong = [
        (name, used)
        for name, node in DEFINED.items()
        for used in (names_in(node, ast.Load) - names_in(node, ast.Store)) & DEFINED.keys()
        if not may_use(part(node), part(DEFINED[used]))
        and used not in {a.arg for a in ast.walk(node) if isinstance(a, ast.arg)}
    ]
    assert wrong == [] and TOOLS == 7


def test_the_token_is_sent_from_one_place():
    senders = [
        name
        for name, node in DEFINED.items()
        if re.search(r"Authorization|session\.post", ast.unparse(node))
    ]
    assert senders == ["post_once"]
