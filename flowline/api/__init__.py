"""What users call: the verbs of a chain, and the pipeline that it compiles to."""
