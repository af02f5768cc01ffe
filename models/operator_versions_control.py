"""Subgraphs, functions and sequences."""

import numpy as np

from touchstone.authoring import Suite

suite = Suite(adapt=True)

for opset in (7, 11):
    suite.onnx(
        f"If_captures_opset{opset}",
        """
        branches (bool flag, float[4] x) => (float[4] y) {
            doubled = Add (x, x)
            y = If (flag) <
                then_branch = yes () => (float[4] a) { a = Exp (doubled) },
                else_branch = no () => (float[4] b) { b = Mul (doubled, x) }
            >
        }
        """,
        opset=opset,
        inputs=[{"flag": True}, {"flag": False}],
    )
    suite.onnx(
        f"Loop_stops_early_opset{opset}",
        """
        doubling (int64 limit, bool go, float x) => (float last, float[?] all) {
            last, all = Loop (limit, go, x) <
                body = turn (int64 i, bool going, float old) => (bool more, float new, float seen) {
                    ten = Constant <value = float {10}> ()
                    new = Add (old, old)
                    more = Less (new, ten)
                    seen = Identity (old)
                }
            >
        }
        """,
        opset=opset,
        inputs=[{"limit": limit, "go": True, "x": 1.5} for limit in (9, 2, 0)],
        known=[{"last": 12, "all": [1.5, 3, 6]}, {"last": 6, "all": [1.5, 3]}, {"last": 1.5}],
    )

suite.onnx(
    "Loop_without_condition_opset11",
    """
    counting (int64 limit, float[2, 3] x) => (float[?, 2, 3] y) {
        y = Loop (limit, "") <
            body = turn (int64 i, bool going) => (bool more, float[2, 3] row) {
                more = Identity (going)
                factor = Cast <to = 1> (i)
                row = Mul (x, factor)
            }
        >
    }
    """,
    opset=11,
    inputs=[{"limit": 3}, {"limit": 0}],
)

SUMS = """
    body = turn (float[2] old, float[2] item) => (float[2] new, float[2] seen) {
        new = Add (old, item)
        seen = Identity (new)
    }
"""
suite.onnx(
    "Scan_batches_backward_opset8",
    f"""
    sums (float[4, 2] start, float[4, 3, 2] x) => (float[4, 2] last, float[4, 3, 2] all) {{
        last, all = Scan ("", start, x) <num_scan_inputs = 1, directions = [1], {SUMS}>
    }}
    """,
    opset=8,
)
for opset, axis in ((9, 1), (11, -1)):
    suite.onnx(
        f"Scan_axes_and_directions_opset{opset}",
        f"""
        sums (float[2] start, float[2, 3] x) => (float[2] last, float[2, 3] all) {{
            last, all = Scan (start, x) <
                num_scan_inputs = 1,
                scan_input_axes = [{axis}], scan_input_directions = [1],
                scan_output_axes = [{axis}], scan_output_directions = [1],
                {SUMS}
            >
        }}
        """,
        opset=opset,
        inputs={"start": [0, 10], "x": [[1, 2, 3], [4, 5, 6]]},
        known={"last": [6, 25], "all": [[6, 5, 3], [25, 21, 16]]},
    )

suite.onnx(
    "SequenceInsert_at_both_ends_opset11",
    """
    inserting (float[1] a, float[2] b, int64 position) => (float[?] y) {
        pair = SequenceConstruct (a, a)
        three = SequenceInsert (pair, b, position)
        y = ConcatFromSequence <axis = 0> (three)
    }
    """,
    opset=11,
    inputs=[{"a": [1], "b": [2, 3], "position": position} for position in (2, -2, -1)],
    known=[{"y": [1, 1, 2, 3]}, {"y": [2, 3, 1, 1]}, {"y": [1, 2, 3, 1]}],
)
suite.onnx(
    "SplitToSequence_uneven_opset11",
    """
    chunks (float[2, 5] x) => (float[?, ?] last, float[?, ?, ?] rest)
    <int64 two = {2}, int64 end = {-1}>
    {
        parts = SplitToSequence <axis = -1> (x, two)
        last = SequenceAt (parts, end)
        whole = SequenceErase (parts)
        rest = ConcatFromSequence <axis = -2, new_axis = 1> (whole)
    }
    """,
    opset=11,
)
suite.onnx(
    "Optional_round_trip_opset15",
    """
    wrapped (float[3] x) => (bool has, float[3] y) {
        maybe = Optional (x)
        has = OptionalHasElement (maybe)
        y = OptionalGetElement (maybe)
    }
    """,
    opset=15,
)
suite.onnx(
    "Function_attributes_opset17",
    """
    <ir_version: 9, opset_import: ["": 17, "local": 1]>
    calls (float[3] x) => (float[3] given, float[3] default) {
        given = local.Leak <slope = 0.25> (x)
        default = local.Leak (x)
    }
    <domain: "local", opset_import: ["": 17]>
    Leak <slope: float = 0.5> (x) => (y) { y = LeakyRelu <alpha: float = @slope> (x) }
    """,
    inputs={"x": np.array([-4, 0, 4], np.float32)},
    known={"given": [-1, 0, 4], "default": [-2, 0, 4]},
)
