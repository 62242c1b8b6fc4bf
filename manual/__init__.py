"""Makes the parts of the manual that come from the code: the references, and the table of promises."""
