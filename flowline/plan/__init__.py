"""What a chain means: levels, pairing, live columns and stages. Pure, with no threads."""
