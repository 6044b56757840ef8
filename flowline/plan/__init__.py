"""Works out what a chain means and where each piece of it runs. Nothing here starts a thread or reads a row.

`lower` turns each verb into ops, `layout` gives each op a place, and `stages` deals the ops out to a line of stages.

>>> from flowline import pipe
>>> from flowline.plan.layout import Layout
>>> from flowline.plan.stages import make_line
>>> p = pipe.input("text").flat_map("text", "word", str.split).map("word", "n", len, workers=2).output("n")
>>> layout = Layout(p._runner.output, run_per_row=False)
>>> [[type(op).__name__ for op in stage.ops] for stage in make_line(layout.ops, layout.root).stages]
[['Loop', 'Call', 'Loop', 'Queue'], ['Output']]
"""
