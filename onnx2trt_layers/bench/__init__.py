"""Times engines, ours and the parser's. No conversion ever imports this."""
