"""Draws marble diagrams from real runs.

A diagram has a line for each input column, the code of its steps, and a line for each output column.
Time runs to the right: an output stands under, or after, the last input that was read for it.
"""

import textwrap

from flowline import STREAM, pipe


def draw(inputs, code, outputs):
    """`inputs` holds a list of values for each column. `code` extends the chain `rows`."""
    moments = []  # For each: the input row or None, and the output row or None.

    def source():
        for row in zip(*inputs.values(), strict=True):
            moments.append([[repr(value) for value in row], None])
            yield dict(zip(inputs, row, strict=True)) if len(row) > 1 else row[0]
        moments.append([["┤"] * len(inputs), None])

    chain = eval(f"({code})", {"rows": pipe.input(*inputs), "STREAM": STREAM})
    for row in chain.output(*outputs).stream(source()).dicts():
        put(moments, [repr(value) for value in row.values()])
    put(moments, ["┤"] * len(outputs))

    margin = max(map(len, [*inputs, *outputs])) + 2
    widths = [max(len(text) for side in moment for text in side or ()) for moment in moments]

    def lines(names, side):
        for index, name in enumerate(names):
            cells = [(m[side][index] if m[side] else "").ljust(w, "─") for m, w in zip(moments, widths, strict=True)]
            yield f"{name:<{margin}}──{'──'.join(cells).partition('┤')[0]}┤"

    return "\n".join([*lines(inputs, 0), textwrap.indent(code, " " * margin), *lines(outputs, 1)])


def put(moments, row):
    if moments[-1][1]:
        moments.append([None, None])
    moments[-1][1] = row


def redraw(diagram):
    """The diagram that the product gives for the inputs and code of `diagram`."""
    inputs, code, outputs = {}, [], []
    for line in diagram.splitlines():
        name, _, values = line.partition(" ")
        if not name:
            code.append(line)
        elif code:
            outputs.append(name)
        else:
            inputs[name] = [eval(value) for value in values.strip(" ┤").split("─") if value]
    return draw(inputs, textwrap.dedent("\n".join(code)), outputs)
