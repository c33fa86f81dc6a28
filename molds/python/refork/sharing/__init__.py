"""The levers that keep workers on their mold's pages. Each tests the runtime before it acts."""
