"""Pictures of graphs, and tables of values, for notebooks. Nothing here is imported before it is used."""
