"""Ready-made operators. Import the module that you need: each loads only its own libraries."""
