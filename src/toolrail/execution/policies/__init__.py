"""Whether a valid call may run. `contract` says what a policy is, and `assessment` lists the policies and asks them."""
