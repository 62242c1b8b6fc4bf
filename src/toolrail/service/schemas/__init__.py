"""The API's bodies, and how they are made from the journal's records."""
