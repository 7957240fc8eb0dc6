import ast

from hotloop.frontend.trees import located


def test_new_nodes_take_a_place_and_old_ones_keep_theirs():
    first, second = ast.parse("a\n\nb + c").body
    inner = ast.UnaryOp(ast.USub(), second.value)
    made = located(ast.Return(inner), first)
    assert [node.lineno for node in (made, inner, second.value, second.value.left)] == [1, 1, 3, 3]
