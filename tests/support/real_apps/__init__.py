"""Redmine, Wagtail, a blog and a shop: how to install them, and what their users do."""
