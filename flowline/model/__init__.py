"""The vocabulary that every layer shares: steps, their options and column types, and the ops that they become."""
