"""Who holds the key that signed a card. `docs/identity.md` has the rules and the formats."""
