"""Makes the parts of the manual that come from the code: the reference, and the table of promises."""
