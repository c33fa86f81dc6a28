"""Redmine and Wagtail, unmodified: how to install them, and what their users do."""
