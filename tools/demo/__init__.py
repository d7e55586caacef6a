"""Trains the toy model behind `-m demo`, and its drafter. See docs/demo.md."""
