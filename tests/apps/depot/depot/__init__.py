"""A back office on FastAPI: 60 kinds of record, each with a table, schemas and five routes."""
