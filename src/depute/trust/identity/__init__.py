"""Who holds the key that signed a card.

`docs/reference/identity-format.md` has the rules and the formats.
"""
