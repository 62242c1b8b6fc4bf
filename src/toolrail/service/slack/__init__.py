"""Approvals in Slack: a card for each request, and the route that its buttons call."""
