"""`effect="transaction"`. Only a program that has such a tool loads these modules."""
