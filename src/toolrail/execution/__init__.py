"""The one path of a call: resolve, parse, validate, authorise, approve, limit, record, run, render."""
