"""One module for each kind of back end in `flowline.model.backends`. Start with `base.py`."""
