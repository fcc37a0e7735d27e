"""Tasks that cannot go on until an operator or a deploy helps them."""
