"""Where people come in: requests for approval, their answers and edits, plans, and notices."""
