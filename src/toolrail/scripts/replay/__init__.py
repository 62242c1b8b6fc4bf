"""Makes a script's calls, and records them so that the script can run again from the top without repeating one."""
